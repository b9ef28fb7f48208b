#include "ops/attention/core/time.h"

#include "kernels/math/rows/time.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet::internal {

Tensor relative_time(const Tensor& stamps, const AttentionCall& call) {
  const DType type = is_float(stamps.dtype()) ? wide(stamps.dtype()) : DType::i64;
  Tensor exact = reshape(cast(detach(stamps), type), {stamps.size(0), 1, -1, 1});
  if (call.options.cache != nullptr) {  // the very first stamp goes in front
    Tensor& origin = call.options.cache->state("first stamp");
    if (!origin) origin = slice(exact, 2, 0, 1).copy();
    exact = concatenate({origin.copy(type, exact.device()), exact}, 2);
  }
  const Tensor documents = to_device(call.masking.documents, exact.device());
  const Tensor idle = call.options.cache == nullptr ? to_device(call.masking.idle, exact.device()) : Tensor();
  const Tensor time = Tensor::empty(exact.shape().with(3, 2), wide(call.q.dtype()), exact.device());
  launch_rows(time, kernels::RelativeTime{
                        {}, rows(exact), type, rows(documents), rows(idle), rows(time), time.size(2)});
  return to_device(last_rows(time, stamps.size(1)), call.q.device());
}

Tensor time_lags(const Tensor& later, const Tensor& earlier) {
  const auto of_part = [&](Index part) {
    return slice(later, 3, part, 1) - transpose(slice(earlier, 3, part, 1));
  };
  return of_part(0) + of_part(1);
}

}  // namespace tacet::internal
