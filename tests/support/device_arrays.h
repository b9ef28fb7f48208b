// Arrays in the memory of a back end, for tests that run one kernel on two devices and compare.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace tacet::testing::devices {

using Shape4 = kernels::Grid;  // [b, h, t, parts], the last being the columns
using Numbers = std::vector<double>;
using Results = std::map<std::string, Numbers>;

/// Rows with NaN in the gaps between them, so that a stray read or write shows.
struct Array {
  DType dtype;
  Shape4 shape;
  Index offset, lead;
  void* memory;

  Index elements() const { return offset + shape.b * shape.h * shape.t * lead; }
  Index place(Index flat) const { return offset + flat / shape.parts * lead + flat % shape.parts; }
  void* data() const { return static_cast<char*>(memory) + offset * size_of(dtype); }

  /// An axis of length 1 repeats.
  template <class Element>
  operator kernels::RowsOf<Element>() const {
    return {data(), shape.b > 1 ? shape.h * shape.t * lead : 0, shape.h > 1 ? shape.t * lead : 0, lead};
  }
};

/// One device's side of a comparison. Both sides ask for the same arrays in the same order, and so get the
/// same numbers, which are exact in bf16.
class Bench {
 public:
  /// A `skew` moves every float array off its alignment, and widens its rows, by that many elements.
  Bench(kernels::Backend& device, DType type, Index skew = 0) : backend(device), dtype(type), skew_(skew) {}
  Bench(const Bench&) = delete;
  ~Bench();

  kernels::Backend& backend;
  const DType dtype;
  const kernels::Scratch scratch = [this](std::size_t bytes) { return allocate(bytes); };

  Array make(DType type, Shape4 shape, const std::function<double(Index flat)>& value, bool dense = false);
  /// Uniform in [low, high).
  Array random(DType type, Shape4 shape, double low = -1, double high = 1, bool dense = false);
  Array data(Shape4 shape, double low = -1, double high = 1) { return random(dtype, shape, low, high); }
  Array wide_data(Shape4 shape, double low = -1, double high = 1) {
    return random(wide(dtype), shape, low, high);
  }

  /// Registers an array to be compared.
  Array watch(const std::string& name, const Array& array) {
    return watched_.emplace(name, array).first->second;
  }
  Array output(const std::string& name, Shape4 shape) { return watch(name, blank(dtype, shape)); }
  Array wide_output(const std::string& name, Shape4 shape) { return watch(name, blank(wide(dtype), shape)); }
  Array blank(DType type, Shape4 shape);

  template <class Kernel>
  void run(const Kernel& kernel, kernels::Grid grid) {
    backend.run_rows(&kernels::kernel_tag<Kernel>, &kernel, dtype, grid);
  }

  /// The watched arrays. Fails the test if anything was written between their rows.
  Results results();

 private:
  void* allocate(std::size_t bytes);

  Index skew_;
  std::uint64_t draws_ = 0;
  std::vector<void*> blocks_;
  std::map<std::string, Array> watched_;
};

/// Runs `work` on the GPU in `dtype` and on the CPU in f64. In each result the largest difference must be
/// within `tolerance` of the largest magnitude, so zeros, the wrong sign and NaN all fail.
void compare_devices(DType dtype, Index skew, double tolerance, const std::function<void(Bench&)>& work);

}  // namespace tacet::testing::devices
