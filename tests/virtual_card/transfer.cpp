// The instructions that move data between registers and memory, and between memories.
#include <fmt/core.h>

#include <cstring>

#include "tests/virtual_card/instruction.h"

namespace tacet::virtual_card {
namespace {

Address address_in(const Warp& warp, Operand operand, int lane) {
  return warp[operand][lane] + operand.offset;
}

/// `ld d0 … dn, [address]`
template <class T>
void load(const Instruction& instruction, Warp& warp, Lanes active) {
  const int count = instruction.mode;
  each_lane(active, [&](int lane) {
    const Address address = address_in(warp, instruction.operands[count], lane);
    const std::byte* from = locate(warp, lane, instruction.space, address, count * sizeof(T), Access::read);
    for (int i = 0; i < count; ++i) {
      T value;
      std::memcpy(&value, from + i * sizeof(T), sizeof(T));
      warp[instruction.operands[i]][lane] = bits_of(value);
    }
  });
}

/// `st [address], a0 … an`
template <class T>
void store(const Instruction& instruction, Warp& warp, Lanes active) {
  const int count = instruction.mode;
  each_lane(active, [&](int lane) {
    const Address address = address_in(warp, instruction.operands[0], lane);
    std::byte* to = locate(warp, lane, instruction.space, address, count * sizeof(T), Access::write);
    for (int i = 0; i < count; ++i) {
      const T value = value_of<T>(warp[instruction.operands[i + 1]][lane]);
      std::memcpy(to + i * sizeof(T), &value, sizeof(T));
    }
  });
}

/// `cp.async [to], [from], bytes, taken`. Until the wait, the target holds poison.
void start_copy(const Instruction& instruction, Warp& warp, Lanes active) {
  const std::vector<Operand>& operands = instruction.operands;
  each_lane(active, [&](int lane) {
    const std::size_t bytes = value_of<std::uint32_t>(warp[operands[2]][lane]);
    const std::size_t taken = value_of<std::uint32_t>(warp[operands.back()][lane]);
    if (taken > bytes) throw Fault("cp.async takes more bytes than it writes");
    std::byte* to =
        locate(warp, lane, Space::shared, address_in(warp, operands[0], lane), bytes, Access::write);
    const std::byte* from =
        locate(warp, lane, Space::global, address_in(warp, operands[1], lane), bytes, Access::read);
    std::memset(to, poison, bytes);
    warp.copies.push_back({lane, to, from, bytes, taken});
  });
}

void wait_for_copies(const Instruction&, Warp& warp, Lanes active) {
  std::erase_if(warp.copies, [&](const PendingCopy& copy) {
    if ((active >> copy.lane & 1) == 0) return false;
    std::memset(copy.to, 0, copy.bytes);
    std::memcpy(copy.to, copy.from, copy.taken);
    return true;
  });
}

/// `cvta`. Only shared memory has addresses of its own, which fit 32 bits; the others are generic already.
void convert_address(const Instruction& instruction, Warp& warp, Lanes active) {
  const bool to_generic = instruction.mode != 0;
  each_lane(active, [&](int lane) {
    Address address = warp[instruction.operands[1]][lane];
    if (instruction.space == Space::shared)
      address = to_generic ? start_of(Space::shared) + value_of<std::uint32_t>(address)
                           : address - start_of(Space::shared);
    warp[instruction.operands[0]][lane] = address;
  });
}

Space take_space(Opcode& opcode) {
  constexpr std::array spaces{Space::generic, Space::global, Space::shared, Space::local, Space::param};
  return spaces[opcode.take_one_of({"global", "shared", "local", "param"}) + 1];
}

std::byte* within(std::byte* first, std::size_t size, std::size_t offset, std::size_t bytes,
                  const char* name) {
  if (offset > size || bytes > size - offset)
    throw Fault(fmt::format("{} bytes at {} are outside the {} bytes of {}", bytes, offset, size, name));
  return first + offset;
}

}  // namespace

std::byte* locate(Warp& warp, int lane, Space space, Address address, std::size_t bytes, Access access) {
  if ((address & (bytes - 1)) != 0)
    throw Fault(fmt::format("{} bytes at {:#x} are misaligned", bytes, address));
  BlockMemory& memory = warp.memory;
  if (space == Space::shared) address = start_of(Space::shared) + value_of<std::uint32_t>(address);
  const Space found = space == Space::global ? Space::global : space_of(address);
  const std::size_t offset = address - start_of(found);
  switch (found) {
    case Space::shared:
      return within(memory.shared.data(), memory.shared.size(), offset, bytes, "shared memory");
    case Space::local:
      return within(memory.local.data() + (warp.first_thread + lane) * memory.local_bytes, memory.local_bytes,
                    offset, bytes, "local memory");
    case Space::param:
      if (access == Access::write) throw Fault("a kernel's parameters are read-only");
      return within(memory.param.data(), memory.param.size(), offset, bytes, "the parameters");
    default:
      return memory.global.touch(address, bytes, access);
  }
}

Execute decode_transfer(Opcode& opcode, Instruction& instruction) {
  const std::string& name = opcode.name();
  if (name == "cp" && opcode.take("async")) {
    if (opcode.take("wait_all")) return wait_for_copies;
    const bool known =
        opcode.take_one_of({"ca", "cg"}) >= 0 && opcode.take("shared") && opcode.take("global");
    return known ? start_copy : nullptr;
  }
  if (name == "cvta") {
    instruction.mode = opcode.take("to") ? 0 : 1;
    instruction.space = take_space(opcode);
    return opcode.take("u64") ? convert_address : nullptr;
  }
  if (name != "ld" && name != "st") return nullptr;
  instruction.space = take_space(opcode);
  opcode.take("nc");  // a hint to the cache
  instruction.mode = 1 << (opcode.take_one_of({"v2", "v4"}) + 1);
  return opcode.with_type([&]<class T>(T) -> Execute { return name == "ld" ? load<T> : store<T>; });
}

}  // namespace tacet::virtual_card
