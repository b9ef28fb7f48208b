#include "ops/output_attention.h"

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/scatter.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

struct Blend {
  Tensor y, saved;  // [queries, width] and [queries, 3]
};

/// One head in which every query sees every key, and the keys are their own values.
Blend blend_rows(int rule, const Tensor& queries, const Tensor& keys, const Tensor& key_value) {
  Blend out{Tensor::empty_like(queries),
            Tensor::empty({queries.size(0), 3}, wide(queries.dtype()), queries.device())};
  backend(queries.device())
      .attend({.base = rule,
               .dtype = queries.dtype(),
               .batch = 1,
               .heads = 1,
               .key_heads = 1,
               .queries = queries.size(0),
               .keys = keys.size(0),
               .width = keys.size(1),
               .value_width = keys.size(1),
               .causal = false,
               .q = rows(queries),
               .k = rows(keys),
               .v = rows(keys),
               .y = rows(out.y),
               .saved = rows(out.saved),
               .key_value = rows(key_value)},
              scratch_on(queries.device()));
  return out;
}

}  // namespace

Gradients score_as_attention(const Tensor& x, const Tensor& weight, const Tensor& targets,
                             const Tensor& losses, const Tensor& share) {
  const DType real = wide(x.dtype());
  const Tensor classes = as_rows(detach(weight), x.dtype()), ids = cast(targets, real);
  const Tensor scored = (ids > null_token) * (ids < static_cast<double>(weight.size(0)));
  const Tensor right = embedding(classes, reshape(targets, {-1}));
  const Blend guess = blend_rows(kernels::softmax_rule, x, classes, {});
  const Tensor peak_in_bits = slice(guess.saved, 1, 0, 1), total = slice(guess.saved, 1, 1, 1);
  const Tensor log_sum = peak_in_bits * kernels::ln_2 + log(total);
  losses.assign(scored * (log_sum - dot(x, right)));
  if (!share) return {};

  const Tensor d_weight =
      cast(blend_rows(kernels::likelihood_rule, classes, x, where(scored, log_sum, -kernels::hidden_score)).y,
           real);
  add_to_rows(d_weight, targets, -cast(x, real));
  return {cast(scored * share * (guess.y - right), x.dtype()), d_weight * share};
}

}  // namespace tacet::internal
