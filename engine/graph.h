// Internal: replaying the same work without launching it kernel by kernel.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "kernels/types.h"

namespace tacet::internal {

/// Each call does `work` once. On the GPU the first call runs it, which warms the caches, the second captures
/// it as a CUDA graph, and later calls only replay that. So `work` must queue the same kernels on the same
/// long-lived tensors every time, and must neither upload nor download.
class Graph {
 public:
  Graph(Device device, std::function<void()> work) : device_(device), work_(std::move(work)) {}

  void operator()();

 private:
  Device device_;
  std::function<void()> work_;
  std::vector<std::shared_ptr<void>> reserved_;
  std::function<void()> replay_;
  Index calls_ = 0;
};

}  // namespace tacet::internal
