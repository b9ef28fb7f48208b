// Dense products, by cuBLASLt; and by cuBLAS, where cuBLASLt has no algorithm.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels::cuda {

/// The libraries' handles for one stream, and the algorithms chosen so far.
class Blas {
 public:
  explicit Blas(CudaStream stream);
  ~Blas();
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;

  void multiply(const Matmul& product, const Scratch& scratch);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

std::size_t blas_version();

}  // namespace tacet::kernels::cuda
