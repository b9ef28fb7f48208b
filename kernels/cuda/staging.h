// Uploads that do not wait for the GPU. The bytes go to a ring of pinned memory, from which the GPU copies
// them in its own time; the host waits only if it comes round to a slot that has not been read yet.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/cuda/runtime.h"

namespace tacet::kernels::cuda {

class StagingRing {
 public:
  explicit StagingRing(cudaStream_t stream) : stream_(stream) {
    check(cudaMallocHost(&memory_, slots * slot_bytes), "pinning host memory");
    for (cudaEvent_t& event : read_)
      check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  }

  /// The stream must have finished its copies.
  ~StagingRing() {
    for (cudaEvent_t event : read_) cudaEventDestroy(event);
    cudaFreeHost(memory_);
  }
  StagingRing(const StagingRing&) = delete;
  StagingRing& operator=(const StagingRing&) = delete;

  void upload(void* to, const void* from, std::size_t bytes) {
    for (std::size_t done = 0; done < bytes; done += slot_bytes, next_ = (next_ + 1) % slots) {
      const std::size_t count = std::min(slot_bytes, bytes - done);
      char* slot = static_cast<char*>(memory_) + next_ * slot_bytes;
      check(cudaEventSynchronize(read_[next_]), "waiting to upload");  // at once, if never recorded
      std::memcpy(slot, static_cast<const char*>(from) + done, count);
      check(cudaMemcpyAsync(static_cast<char*>(to) + done, slot, count, cudaMemcpyHostToDevice, stream_),
            "uploading");
      check(cudaEventRecord(read_[next_], stream_), "uploading");
    }
  }

 private:
  static constexpr std::size_t slots = 32, slot_bytes = 512 << 10;
  cudaStream_t stream_;
  void* memory_ = nullptr;
  cudaEvent_t read_[slots] = {};
  std::size_t next_ = 0;
};

}  // namespace tacet::kernels::cuda
