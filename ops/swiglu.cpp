#include "ops/swiglu.h"

#include "kernels/math/rows/swiglu.h"
#include "ops/checks.h"

namespace tacet {

Tensor swiglu(const Tensor& packed) {
  using internal::as_matrix;
  using internal::rows;
  internal::require_data("swiglu", packed);
  require(packed.rank() > 0 && packed.size(-1) > 0 && packed.size(-1) % 2 == 0,
          "swiglu: the last axis of {} does not divide into gates and values", packed.shape());
  const Index width = packed.size(-1) / 2;
  const Tensor in = as_matrix(packed);
  const Tensor y = Tensor::empty(packed.shape().with(-1, width), packed.dtype(), packed.device());
  internal::launch_rows(in, kernels::SwiGlu{rows(in), rows(as_matrix(y)), width});

  return record(y, {packed}, [in, width, shape = packed.shape()](const Tensor& upstream) {
    const Tensor dy = as_matrix(upstream);
    const Tensor d_packed = Tensor::empty(shape, in.dtype(), in.device());
    internal::launch_rows(in, kernels::SwiGluBackward{rows(in), rows(dy), rows(as_matrix(d_packed)), width});
    return Gradients{d_packed};
  });
}

}  // namespace tacet
