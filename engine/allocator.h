// Internal: the caching allocator. A training step asks for the same sizes every time, so after the first
// step every request is served from a list of free blocks: no system call, page fault or wait for the GPU.
// A freed block can be reused at once, because each device does its work in order.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "engine/device.h"
#include "kernels/backend.h"

namespace tacet::internal {

/// It lives as long as any block that it has lent.
class Allocator : public std::enable_shared_from_this<Allocator> {
 public:
  Allocator(Device device, std::shared_ptr<kernels::Backend> source)
      : device_(device), source_(std::move(source)) {}
  ~Allocator();
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;

  /// The block returns to the cache with its last owner. Throws if the device is full.
  std::shared_ptr<void> allocate(std::size_t bytes);

  /// From now on every block comes from a host program's allocator, which has a cache of its own. It must
  /// align them to 256 bytes. They are not counted in `use`, and cannot be reserved.
  using Lender = std::function<std::shared_ptr<void>(std::size_t bytes)>;
  void borrow_from(Lender host) { host_ = std::move(host); }

  /// Runs `work`, then takes the blocks that it used and freed out of circulation until the result is
  /// dropped. A captured graph goes on writing to them.
  std::vector<std::shared_ptr<void>> reserve_blocks_of(const std::function<void()>& work);

  /// Hands the free blocks back to the device, for other processes to use.
  void release_cache();

  MemoryUse use();
  void reset_peak();

 private:
  std::shared_ptr<void> lend(void* block, std::size_t size);
  void* fresh_block(std::size_t size);
  void release_free_blocks();

  Device device_;
  std::shared_ptr<kernels::Backend> source_;
  Lender host_;
  std::mutex mutex_;
  std::map<std::size_t, std::vector<void*>> free_;  // by size
  std::set<void*>* touched_ = nullptr;
  std::size_t now_ = 0, peak_ = 0, cached_ = 0;
};

}  // namespace tacet::internal
