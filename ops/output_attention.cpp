#include "ops/output_attention.h"

#include "kernels/math/rows/tokens.h"
#include "kernels/math/rule_table.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/scatter.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

struct Blend {
  Tensor y, saved;  // [queries, width] and [queries, 3]
};

/// One head in which every query sees every key, and the keys are their own values.
Blend blend_rows(int rule, const Tensor& queries, const Tensor& keys, const Tensor& key_value) {
  Blend out{Tensor::empty_like(queries), Tensor::empty({queries.size(0), kernels::stored_numbers},
                                                       wide(queries.dtype()), queries.device())};
  backend(queries.device())
      .attend({.rule = rule,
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

/// The forward pass, with all that backward needs.
struct ScoredTokens {
  Tensor x, classes, targets;
  Tensor guess;     // Σ_c p_ic·weight_c
  Tensor tallies;   // [2, N, 1]: each token's loss, and 1 if it is scored
  Tensor log_sums;  // [N, 1]

  ScoredTokens(const Tensor& tokens, const Tensor& weight, const Tensor& wanted)
      : x(as_matrix(tokens)),
        classes(with_packed_rows(rounded_weight(weight, x.dtype()))),
        targets(wanted),
        tallies(Tensor::empty({2, x.size(0), 1}, wide(x.dtype()), x.device())),
        log_sums(Tensor::empty({x.size(0), 1}, tallies.dtype(), x.device())) {
    const Blend blend = blend_rows(kernels::rule_index<kernels::Softmax<float, false>>, x, classes, {});
    guess = blend.y;
    launch_rows(x, kernels::ScoreGuess{.x = rows(x),
                                       .classes = rows(classes),
                                       .targets = rows(targets),
                                       .saved = rows(blend.saved),
                                       .loss = rows(slice(tallies, 0, 0, 1)),
                                       .is_scored = rows(slice(tallies, 0, 1, 1)),
                                       .log_sum = rows(log_sums),
                                       .class_count = classes.size(0),
                                       .width = x.size(1)});
  }

  /// Returns dx, and fills d_weight. `d_loss` is the gradient of each scored token's loss.
  Tensor differentiate(const Tensor& d_loss, const Tensor& d_weight) const {
    Tensor dx = Tensor::empty_like(x);
    const Tensor d_target = Tensor::empty(x.shape(), d_weight.dtype(), x.device());
    launch_rows(x, kernels::ScoreGuessBackward{.x = rows(x),
                                               .classes = rows(classes),
                                               .guess = rows(guess),
                                               .dx = rows(dx),
                                               .targets = rows(targets),
                                               .weight = rows(d_loss),
                                               .d_target = rows(d_target),
                                               .class_count = classes.size(0),
                                               .width = x.size(1)});
    const Tensor blended =
        blend_rows(kernels::rule_index<kernels::Likelihood<float>>, classes, x, log_sums).y;
    launch_rows(blended, kernels::Widen{rows(blended), rows(d_loss), rows(d_weight), x.size(1)});
    add_to_rows(d_weight, targets, d_target);
    return dx;
  }
};

}  // namespace

Tensor mean_loss_as_attention(const Tensor& x, const Tensor& weight, const Tensor& targets) {
  const Tensor master = cast(weight, wide(x.dtype()));
  const ScoredTokens scored(x, master, targets);
  const Tensor totals = sum(scored.tallies, 1);
  const Tensor count = maximum(slice(totals, 0, 1, 1), 1);
  const Tensor loss = reshape(slice(totals, 0, 0, 1) / count, {});
  return record(loss, {x, master}, [scored, count, master, shape = x.shape()](const Tensor& d_mean) {
    const Tensor d_weight = gradient_like(master);
    return Gradients{reshape(scored.differentiate(d_mean / count, d_weight), shape), d_weight};
  });
}

Tensor losses_as_attention(const Tensor& x, const Tensor& weight, const Tensor& targets) {
  return reshape(slice(ScoredTokens(x, weight, targets).tallies, 0, 0, 1), {-1});
}

}  // namespace tacet::internal
