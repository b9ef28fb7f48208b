#pragma once

#include <string_view>
#include <vector>

#include "engine/tensor.h"

namespace tacet {

/// Counter-based random numbers: the n-th draw is a hash of the stream's key and n, on any machine.
/// Give each use a stream of its own, as in `Random(seed).fork("batches").fork(step)`; then nothing needs
/// saving to resume, and adding one use disturbs no other.
class Random {
 public:
  explicit Random(std::uint64_t seed) : key_(seed) {}

  Random fork(std::uint64_t number) const;
  Random fork(std::string_view name) const;

  std::uint64_t word();
  /// One of 0 … bound − 1.
  Index below(Index bound);
  /// In [0, 1).
  double uniform();
  double normal();
  /// 0 … count − 1 in random order.
  std::vector<Index> permutation(Index count);

  /// Tensors on the CPU.
  Tensor uniform(const Shape& shape, double low, double high, DType dtype = DType::f32);
  Tensor normal(const Shape& shape, double deviation = 1, DType dtype = DType::f32);

 private:
  template <class Draw>
  Tensor fill(const Shape& shape, DType dtype, Draw draw);

  std::uint64_t key_, counter_ = 0;
};

}  // namespace tacet
