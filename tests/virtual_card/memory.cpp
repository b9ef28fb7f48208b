#include "tests/virtual_card/memory.h"

#include <fmt/core.h>

#include <cstring>
#include <utility>

namespace tacet::virtual_card {
namespace {

constexpr std::size_t sector_bytes = 32;
constexpr std::size_t most_poisoned = std::size_t{1} << 28;  // the rest of a huge block costs no pages

}  // namespace

Address GlobalMemory::allocate(std::size_t bytes) {
  if (bytes > capacity - used_) return 0;
  const Address start = next_;
  next_ += (bytes / 256 + 17) * 256;  // the gap catches an access past the end
  used_ += bytes;
  Allocation& made = allocations_[start];
  made = {start, bytes, std::make_unique_for_overwrite<std::byte[]>(bytes), {}};
  std::memset(made.bytes.get(), poison, std::min(bytes, most_poisoned));
  return start;
}

bool GlobalMemory::release(Address start) {
  const auto found = allocations_.find(start);
  if (found == allocations_.end()) return false;
  used_ -= found->second.size;
  latest_ = nullptr;
  allocations_.erase(found);
  return true;
}

GlobalMemory::Allocation* GlobalMemory::find(Address address, std::size_t bytes) {
  if (latest_ != nullptr && latest_->holds(address, bytes)) return latest_;
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  latest_ = &std::prev(after)->second;
  return latest_->holds(address, bytes) ? latest_ : nullptr;
}

std::byte* GlobalMemory::touch(Address address, std::size_t bytes, Access access) {
  Allocation* allocation = find(address, bytes);
  if (allocation == nullptr) {
    const char* why = space_of(address) == Space::global ? "outside every allocation" : "not on the card";
    throw Fault(fmt::format("{} bytes at {:#x} are {}", bytes, address, why));
  }
  const std::size_t offset = address - allocation->start;
  if (counting_) count(*allocation, offset, bytes, access);
  return allocation->bytes.get() + offset;
}

void GlobalMemory::count(Allocation& allocation, std::size_t offset, std::size_t bytes, Access access) {
  allocation.sectors.resize(allocation.size / sector_bytes + 1);
  for (std::size_t i = offset / sector_bytes; i * sector_bytes < offset + bytes; ++i) {
    Sector& sector = allocation.sectors[i];
    if (access == Access::write && std::exchange(sector.written, counts_) != counts_) ++sectors_;
    if (access == Access::read && sector.written != counts_ && std::exchange(sector.read, counts_) != counts_)
      ++sectors_;
  }
}

void GlobalMemory::start_counting() {
  counting_ = true;
  ++counts_;
  sectors_ = 0;
}

std::size_t GlobalMemory::finish_counting() {
  counting_ = false;
  return sectors_ * sector_bytes;
}

}  // namespace tacet::virtual_card
