// The instructions that the lanes of a warp, or the threads of a block, carry out together.
// The layouts of fragments are written here a second time, from the manual, and share nothing with the
// kernels.
#include <algorithm>
#include <cstring>

#include "tests/support/f16.h"
#include "tests/virtual_card/instruction.h"

namespace tacet::virtual_card {
namespace {

void only_wait(const Instruction&, Warp&, Lanes) {}

/// `shfl.sync.bfly d|p, a, distance, limits, members`
void shuffle_butterfly(const Instruction& instruction, Warp& warp, Lanes active) {
  const std::vector<Operand>& operands = instruction.operands;
  const std::size_t first_input = operands.size() - 4;
  const Register given = warp[operands[first_input]];
  each_lane(active, [&](int lane) {
    const std::uint64_t source = lane ^ (warp[operands[first_input + 1]][lane] & 31);
    if (value_of<std::uint32_t>(warp[operands[first_input + 2]][lane]) != 31)
      throw Fault("a shuffle within part of a warp is not modelled");
    if (((active & warp[operands.back()][lane]) >> source & 1) == 0)
      throw Fault("a shuffle reads a lane that takes no part");
    warp[operands[0]][lane] = given[source];
    if (first_input == 2) warp[operands[1]][lane] = 1;
  });
}

/// `vote.sync.ballot d, test, members`
void ballot(const Instruction& instruction, Warp& warp, Lanes active) {
  const std::vector<Operand>& operands = instruction.operands;
  Lanes votes = 0;
  each_lane(active, [&](int lane) { votes |= (warp[operands[1]][lane] & 1) << lane; });
  each_lane(active, [&](int lane) { warp[operands[0]][lane] = votes & warp[operands[2]][lane]; });
}

void require_whole_warp(Lanes active) {
  if (active != all_lanes) throw Fault("only some lanes reach an instruction that is `.aligned`");
}

/// `ldmatrix.m8n8.x4 d0 … d3, [row]`. Lanes 8m to 8m + 7 name the rows of matrix m.
template <bool transposed>
void load_matrices(const Instruction& instruction, Warp& warp, Lanes active) {
  require_whole_warp(active);
  std::uint16_t matrices[4][8][8];
  const Operand row = instruction.operands[4];
  for (int lane = 0; lane < warp_size; ++lane) {
    const Address address = warp[row][lane] + row.offset;
    std::memcpy(matrices[lane / 8][lane % 8], locate(warp, lane, Space::shared, address, 16, Access::read),
                16);
  }
  for (int m = 0; m < 4; ++m) {
    const auto element = [&](int i, int j) { return transposed ? matrices[m][j][i] : matrices[m][i][j]; };
    Register& to = warp[instruction.operands[m]];
    for (int lane = 0; lane < warp_size; ++lane)
      to[lane] = element(lane / 4, lane % 4 * 2) | std::uint32_t{element(lane / 4, lane % 4 * 2 + 1)} << 16;
  }
}

float float_of_bf16(std::uint16_t bits) { return value_of<float>(std::uint32_t{bits} << 16); }

/// `mma.m16n8k16 d0 … d3, a0 … a3, b0, b1, c0 … c3`, or with half of a and b `mma.m16n8k8`. Each register of
/// a and b is an 8×8 matrix, in which lane 4r + p holds elements (r, 2p) and (r, 2p + 1); b's are transposed.
template <int depth, float (*widen)(std::uint16_t)>
void multiply_matrices(const Instruction& instruction, Warp& warp, Lanes active) {
  constexpr int first_b = 4 + depth / 4, first_c = first_b + depth / 8;
  require_whole_warp(active);
  const auto operand = [&](int i) -> Register& { return warp[instruction.operands[i]]; };
  const auto matrix = [&](int i) {
    std::array<float, 64> elements;  // by rows
    for (int lane = 0; lane < warp_size; ++lane) {
      elements[2 * lane] = widen(operand(i)[lane]);
      elements[2 * lane + 1] = widen(operand(i)[lane] >> 16);
    }
    return elements;
  };
  float product[16 * 8] = {};
  for (int half_of_k = 0; half_of_k < depth / 8; ++half_of_k) {
    const std::array a{matrix(4 + 2 * half_of_k), matrix(5 + 2 * half_of_k)};
    const std::array b_transposed = matrix(first_b + half_of_k);
    float b[8][8];
    for (int i = 0; i < 64; ++i) b[i % 8][i / 8] = b_transposed[i];
    for (int row = 0; row < 16; ++row) {
      for (int k = 0; k < 8; ++k) {
#pragma omp simd
        for (int column = 0; column < 8; ++column)
          product[8 * row + column] += a[row / 8][row % 8 * 8 + k] * b[k][column];
      }
    }
  }
  for (int i = 0; i < 4; ++i) {
    const float* sums = product + i / 2 * 64 + i % 2;
    Register result;
    for (int lane = 0; lane < warp_size; ++lane)
      result[lane] = bits_of(value_of<float>(operand(first_c + i)[lane]) + sums[2 * lane]);
    operand(i) = result;
  }
  ++warp.tensor_instructions;
}

}  // namespace

Execute decode_collective(Opcode& opcode, Instruction& instruction) {
  const auto is = [&](std::string_view name, std::initializer_list<std::string_view> modifiers) {
    Opcode rest = opcode;
    const auto take = [&](std::string_view modifier) { return rest.take(modifier); };
    const bool matches = rest.name() == name && std::all_of(modifiers.begin(), modifiers.end(), take);
    if (matches) opcode = rest;
    return matches;
  };
  Execute found = nullptr;
  if (is("bar", {"warp", "sync"})) found = only_wait;
  if (is("shfl", {"sync", "bfly", "b32"})) found = shuffle_butterfly;
  if (is("vote", {"sync", "ballot", "b32"})) found = ballot;
  if (is("ldmatrix", {"sync", "aligned", "m8n8", "x4", "shared", "b16"}))
    found = opcode.take("trans") ? load_matrices<true> : load_matrices<false>;
  if (is("mma", {"sync", "aligned", "m16n8k16", "row", "col", "f32", "bf16", "bf16", "f32"}))
    found = multiply_matrices<16, float_of_bf16>;
  if (is("mma", {"sync", "aligned", "m16n8k8", "row", "col", "f32", "f16", "f16", "f32"}))
    found = multiply_matrices<8, testing::float_of_f16>;
  if (found != nullptr) {
    instruction.flow = Flow::warp_barrier;
    return found;
  }
  const bool votes = is("bar", {"red", "or", "pred"});
  if (!votes && !is("bar", {"sync"})) return nullptr;
  instruction.flow = Flow::block_barrier;
  instruction.mode = votes ? 1 : 0;
  return only_wait;
}

}  // namespace tacet::virtual_card
