// The virtual card's memory. Its addresses mean nothing to the host, so a host that reads one crashes, as it
// would beside a real card; and a kernel that is given a host's address finds no allocation there.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <stdexcept>
#include <vector>

namespace tacet::virtual_card {

using Address = std::uint64_t;

/// What stops a kernel on a real card, or would leave its result undefined.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The top byte of a generic address names its space.
enum class Space : std::uint8_t { generic = 0, global = 0x10, shared = 0x20, local = 0x30, param = 0x40 };

constexpr Address start_of(Space space) { return Address{static_cast<std::uint8_t>(space)} << 56; }
constexpr Space space_of(Address address) { return static_cast<Space>(address >> 56); }

/// Every byte starts as this, which is NaN in every float type.
inline constexpr int poison = 0xFF;

enum class Access { read, write };

class GlobalMemory {
 public:
  static constexpr std::size_t capacity = std::size_t{16} << 30;

  /// 0 if the card is full. No address is ever used twice, so a stale pointer is a fault.
  Address allocate(std::size_t bytes);
  /// False unless an allocation starts there.
  bool release(Address start);

  /// Whether the bytes lie within one allocation.
  bool holds(Address address, std::size_t bytes) { return find(address, bytes) != nullptr; }
  /// Where the host keeps those bytes. Throws a Fault unless they lie within one allocation.
  std::byte* touch(Address address, std::size_t bytes, Access access);

  /// The bytes of the operands between these two calls. A sector of 32 counts once if it is an input, and
  /// once if it is an output.
  void start_counting();
  std::size_t finish_counting();

 private:
  struct Sector {
    std::uint32_t read = 0, written = 0;  // in which count it last was
  };
  struct Allocation {
    Address start;
    std::size_t size;
    std::unique_ptr<std::byte[]> bytes;
    std::vector<Sector> sectors;

    bool holds(Address address, std::size_t count) const {
      return address - start <= size && count <= size - (address - start);
    }
  };
  Allocation* find(Address address, std::size_t bytes);
  void count(Allocation& allocation, std::size_t offset, std::size_t bytes, Access access);

  std::map<Address, Allocation> allocations_;
  Allocation* latest_ = nullptr;  // the next lane's address is most likely in the same one
  Address next_ = start_of(Space::global) + 4096;
  std::size_t used_ = 0;

  bool counting_ = false;
  std::uint32_t counts_ = 0;
  std::size_t sectors_ = 0;
};

}  // namespace tacet::virtual_card
