#include "ops/attention/core/running_sum.h"

#include "engine/launch.h"
#include "kernels/math/rows/formula.h"

namespace tacet::internal {

Tensor running_sum(const Tensor& x, const Tensor& documents, Index direction, bool includes_own) {
  const Tensor terms = with_packed_rows(x);
  const Tensor sums = Tensor::empty_like(x);
  launch_rows(x, kernels::RunningSum{
                     {}, rows(terms), rows(sums), rows(documents), x.size(-1), direction, includes_own});
  return record(sums, {x}, [=](const Tensor& dy) {
    return Gradients{running_sum(dy, documents, -direction, includes_own)};
  });
}

}  // namespace tacet::internal
