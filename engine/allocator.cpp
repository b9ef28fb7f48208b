#include "engine/allocator.h"

#include <algorithm>
#include <bit>

#include "engine/check.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>  // its macros do nothing in an ordinary build
#else
#define ASAN_POISON_MEMORY_REGION(block, size)
#define ASAN_UNPOISON_MEMORY_REGION(block, size)
#endif

namespace tacet::internal {
namespace {

/// Eight sizes to an octave: tensors of slightly different lengths share blocks, and waste at most an eighth.
std::size_t block_size(std::size_t bytes) {
  const std::size_t grain = std::max<std::size_t>(std::bit_floor(bytes) / 8, 256);
  return std::max((bytes + grain - 1) / grain * grain, grain);
}

}  // namespace

std::shared_ptr<void> Allocator::allocate(std::size_t bytes) {
  if (host_) return host_(std::max<std::size_t>(bytes, 1));  // an empty tensor has an address too
  const std::size_t size = block_size(bytes);
  const std::scoped_lock lock(mutex_);
  std::vector<void*>& spare = free_[size];
  void* block = nullptr;
  if (spare.empty()) {
    block = fresh_block(size);
  } else {
    block = spare.back();  // the most recently used, so the likeliest to be in cache
    spare.pop_back();
    cached_ -= size;
  }
  if (touched_ != nullptr) touched_->insert(block);
  if (device_ == Device::cpu) {
    ASAN_POISON_MEMORY_REGION(block, size);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  }
  std::shared_ptr<void> owner = lend(block, size);
  peak_ = std::max(peak_, now_);
  return owner;
}

std::shared_ptr<void> Allocator::lend(void* block, std::size_t size) {
  now_ += size;
  return {block, [this, size, alive = shared_from_this()](void* returned) {
            const std::scoped_lock lock(mutex_);
            if (device_ == Device::cpu) ASAN_POISON_MEMORY_REGION(returned, size);
            free_[size].push_back(returned);
            now_ -= size;
            cached_ += size;
          }};
}

void* Allocator::fresh_block(std::size_t size) {
  // The CPU promises memory that it does not have, and kills the process later. So the limit is kept here,
  // and a swollen cache is emptied before it is reached.
  const bool on_cpu = device_ == Device::cpu;
  const std::size_t total = on_cpu ? source_->total_memory() : 0;
  if (on_cpu && cached_ > size && now_ + cached_ + size > total / 2 + peak_ / 2) release_free_blocks();
  const auto attempt = [&] { return on_cpu && now_ + size > total ? nullptr : source_->allocate(size); };
  void* block = attempt();
  if (block == nullptr && touched_ == nullptr) {
    release_free_blocks();
    block = attempt();
  }
  require(
      block != nullptr,
      "out of memory on the {}: {} MiB more are needed beside the {} in use; try a smaller batch or model",
      device_ == Device::cpu ? "CPU" : "GPU", size >> 20, now_ >> 20);
  return block;
}

std::vector<std::shared_ptr<void>> Allocator::reserve_blocks_of(const std::function<void()>& work) {
  std::set<void*> touched;
  {
    touched_ = &touched;
    const std::shared_ptr<void> stop_watching(nullptr, [this](void*) { touched_ = nullptr; });
    work();
  }
  std::vector<std::shared_ptr<void>> reserved;
  const std::scoped_lock lock(mutex_);
  for (auto& [size, blocks] : free_) {
    for (void* block : blocks) {
      if (touched.contains(block)) {
        reserved.push_back(lend(block, size));
        cached_ -= size;
      }
    }
    std::erase_if(blocks, [&](void* block) { return touched.contains(block); });
  }
  return reserved;
}

void Allocator::release_free_blocks() {
  for (auto& [size, blocks] : free_) {
    for (void* spare : blocks) source_->release(spare);
    blocks.clear();
  }
  cached_ = 0;
}

void Allocator::release_cache() {
  const std::scoped_lock lock(mutex_);
  release_free_blocks();
}

MemoryUse Allocator::use() {
  const std::scoped_lock lock(mutex_);
  return {now_, peak_, source_->total_memory()};
}

void Allocator::reset_peak() {
  const std::scoped_lock lock(mutex_);
  peak_ = now_;
}

Allocator::~Allocator() {
  try {
    release_free_blocks();
  } catch (const std::runtime_error&) {
    // A card that has faulted frees nothing, and its error has been reported already.
  }
}

}  // namespace tacet::internal
