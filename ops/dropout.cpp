#include "ops/dropout.h"

#include "kernels/math/rows/norm.h"
#include "ops/checks.h"
#include "ops/dropout_mask.h"

namespace tacet {

Dropout Dropout::at(Index site) const {
  return {rate, kernels::random_word(seed, site), clock, first_sequence};
}

kernels::DropoutMask internal::dropout_mask(const Dropout& how, const Tensor& x) {
  require(how.rate >= 0 && how.rate < 1, "dropout: the rate must be at least 0 and below 1, not {}",
          how.rate);
  if (how.rate == 0) return {};
  require(!how.clock ||
              (how.clock.count() == 1 && how.clock.dtype() == DType::i32 && how.clock.device() == x.device()),
          "dropout: the clock must be one i32 on the data's device");
  return {static_cast<std::uint32_t>(how.rate * 0x1p32), 1 / (1 - how.rate), how.seed,
          static_cast<const std::int32_t*>(how.clock.data()),
          how.first_sequence * x.shape().with(0, 1).with(-1, 1).count()};
}

Tensor dropout(const Tensor& x, const Dropout& how) {
  internal::require_data("dropout", x);
  const kernels::DropoutMask mask = internal::dropout_mask(how, x);
  if (!mask.active()) return x;
  const Tensor in = internal::as_matrix(x), y = Tensor::empty_like(x);
  internal::launch_rows(
      in, kernels::Drop{internal::rows(in), internal::rows(internal::as_matrix(y)), mask, x.size(-1)});
  return record(y, {x}, [how](const Tensor& dy) { return Gradients{dropout(dy, how)}; });
}

}  // namespace tacet
