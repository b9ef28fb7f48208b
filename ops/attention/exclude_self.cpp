#include "ops/attention/exclude_self.h"

#include "kernels/math/rows/exclude_self.h"
#include "ops/checks.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {

Tensor exclude_self(const Tensor& y, const Tensor& own, const Tensor& strength) {
  require_beside("exclude_self", y, "own", own, y.shape());
  const Tensor z = empty_heads(y.shape(), y);
  launch_rows(y, kernels::ExcludeSelf{rows(y), rows(own), rows(z), rows(strength), y.size(3)});
  return record(z, {y, own, strength}, [y, own, strength](const Tensor& upstream) {
    const Tensor dz = with_packed_rows(upstream), dy = Tensor::empty_like(y), d_own = Tensor::empty_like(own);
    const Tensor d_strength =
        strength ? Tensor::empty(y.shape().with(3, 1), strength.dtype(), y.device()) : Tensor();
    launch_rows(y, kernels::ExcludeSelfBackward{rows(y), rows(own), rows(dz), rows(dy), rows(d_own),
                                                rows(strength), rows(d_strength), y.size(3)});
    return Gradients{dy, d_own, strength ? sum_to(d_strength, strength.shape()) : Tensor()};
  });
}

}  // namespace tacet::internal
