// A decoded PTX instruction, and the warp that it acts on. NVIDIA's "Parallel Thread Execution ISA" defines
// them all.
#pragma once

#include <array>
#include <bit>
#include <cfenv>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tests/virtual_card/memory.h"

namespace tacet::virtual_card {

inline constexpr int warp_size = 32;

/// One bit for each lane of a warp.
using Lanes = std::uint32_t;
inline constexpr Lanes all_lanes = ~Lanes{0};

template <class Visit>
void each_lane(Lanes lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(std::countr_zero(lanes));
}

/// One register of every lane. A value of any type lies in the low bits, and a signed one is extended.
using Register = std::array<std::uint64_t, warp_size>;

template <class T>
T value_of(std::uint64_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else {
    return static_cast<T>(bits);
  }
}
inline std::uint64_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
inline std::uint64_t bits_of(double value) { return std::bit_cast<std::uint64_t>(value); }
std::uint64_t bits_of(std::integral auto value) { return static_cast<std::uint64_t>(value); }

/// A register; for `[register + offset]`, with the offset. Constants have registers too.
struct Operand {
  int number = 0;
  std::int32_t offset = 0;
};

/// What the threads of a block can reach.
struct BlockMemory {
  GlobalMemory& global;
  std::vector<std::byte> shared, param, local;
  std::size_t local_bytes;  // of one thread
};

/// A `cp.async` that has yet to be waited for.
struct PendingCopy {
  int lane;
  std::byte* to;
  const std::byte* from;
  std::size_t bytes, taken;
};

struct Warp {
  BlockMemory& memory;
  int first_thread;
  Register* registers;
  Register carry{};
  std::vector<PendingCopy> copies{};
  std::size_t tensor_instructions = 0;

  Register& operator[](Operand operand) const { return registers[operand.number]; }
};

/// What an instruction does to the order of execution.
enum class Flow : std::uint8_t {
  next,
  branch,
  exit,
  warp_barrier,  // it waits for the lanes that its last operand names
  block_barrier
};

struct Instruction {
  /// Acts on the lanes that are active. A block's barrier has none, unless it is a vote.
  void (*execute)(const Instruction&, Warp&, Lanes active) = nullptr;
  Flow flow = Flow::next;
  Space space = Space::generic;
  bool guard_negated = false;
  int guard = -1;  // a predicate's register, if any
  int rounding = FE_TONEAREST;
  int target = 0;  // of a branch
  int mode = 0;    // whatever else `execute` must know, such as a vector's length
  std::vector<Operand> operands;
};

/// An instruction's name, such as `mul.wide.s32`. The decoders take the modifiers that they know, and any
/// that is left over makes the instruction unknown.
class Opcode {
 public:
  explicit Opcode(std::string_view text);

  const std::string& name() const { return name_; }
  bool take(std::string_view modifier);
  /// The place in `choices` of the first modifier that is one of them; −1 if none is.
  int take_one_of(std::initializer_list<std::string_view> choices);
  bool is_used_up() const { return modifiers_.empty(); }

  /// Takes the next type, and returns `use(T{})`; or no function if there is none. Bits count as unsigned.
  template <class Use>
  auto with_type(Use use) -> decltype(use(float{})) {
    // clang-format off
    switch (take_one_of({"pred", "f32", "f64", "s8", "s16", "s32", "s64",
                         "u8", "b8", "u16", "b16", "u32", "b32", "u64", "b64"})) {
      case 0:           return use(bool{});
      case 1:           return use(float{});
      case 2:           return use(double{});
      case 3:           return use(std::int8_t{});
      case 4:           return use(std::int16_t{});
      case 5:           return use(std::int32_t{});
      case 6:           return use(std::int64_t{});
      case 7: case 8:   return use(std::uint8_t{});
      case 9: case 10:  return use(std::uint16_t{});
      case 11: case 12: return use(std::uint32_t{});
      case 13: case 14: return use(std::uint64_t{});
      default:          return nullptr;
    }
    // clang-format on
  }

 private:
  std::string name_;
  std::vector<std::string> modifiers_;
};

using Execute = decltype(Instruction::execute);

// Each returns null for an opcode that is not its own, and may set the instruction's other fields.
Execute decode_arithmetic(Opcode& opcode, Instruction& instruction);
Execute decode_transfer(Opcode& opcode, Instruction& instruction);
Execute decode_collective(Opcode& opcode, Instruction& instruction);

/// As a miscompilation might, makes any product of f32 a quarter too large.
void spoil(Instruction& instruction, std::string_view source);

/// The host's place for a lane's access. Throws a Fault if it is misaligned or out of bounds.
std::byte* locate(Warp& warp, int lane, Space space, Address address, std::size_t bytes, Access access);

}  // namespace tacet::virtual_card
