#include "ops/attention/core/time.h"

#include "kernels/math/rows/time.h"
#include "ops/attention/core/call.h"
#include "ops/checks.h"
#include "ops/view.h"

namespace tacet::internal {

Tensor relative_time(const Tensor& stamps, const Masking& masking, KvCache* cache) {
  const bool is_whole = !is_float(stamps.dtype());
  Tensor exact =
      reshape(cast(detach(stamps), is_whole ? DType::i64 : DType::f64), {stamps.size(0), 1, -1, 1});
  if (cache != nullptr) {  // the very first stamp goes in front
    Tensor& origin = cache->state("first stamp");
    if (!origin) origin = slice(exact, 2, 0, 1).copy();
    exact = concatenate({cast(origin, exact.dtype()), exact}, 2);
  }
  const Tensor time = Tensor::empty(exact.shape(), DType::f64, exact.device());
  launch(time.device(), DType::f32, grid_of(time),
         kernels::RelativeTime{{},
                               rows(is_whole ? exact : Tensor()),
                               rows(is_whole ? Tensor() : exact),
                               rows(masking.documents),
                               rows(masking.padding),
                               rows(time),
                               time.size(2)});
  return last_rows(time, stamps.size(1));
}

Tensor time_lags(const Tensor& later, const Tensor& earlier, DType dtype) {
  const Tensor lags = Tensor::empty(later.shape().with(3, earlier.size(2)), dtype, later.device());
  launch_rows(lags, kernels::TimeLags{rows(later), rows(earlier), rows(lags), lags.size(3)});
  return lags;
}

}  // namespace tacet::internal
