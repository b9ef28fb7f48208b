#include "nn/train/recipe.h"

#include "engine/check.h"
#include "ops/attention/core/catalogue.h"

namespace tacet {

void Recipe::check() const {
  const auto within = [](const char* name, Index value, Index low, Index high) {
    require(value >= low && value <= high, "{} must be from {} to {}, not {}", name, low, high, value);
  };
  for (const Variant& variant : model.variants())  // this refuses widths that do not fit
    internal::learned_tensors(variant, {model.heads, model.width_of_head(), model.length});
  const Index most_steps = 2'000'000'000;  // the optimiser's clock is an i32
  within("steps", optimiser.steps, 0, most_steps);
  within("the warm-up", optimiser.warm_up, 0, most_steps);
  within("eval-every", eval_every, 1, most_steps);
  within("save-every", save_every, 0, most_steps);
  within("the batch", batch, 1, 1 << 24);
  within("accumulate", accumulate, 1, batch);
  require(batch % accumulate == 0,
          "a batch of {} does not divide into {} parts; change the batch or accumulate", batch, accumulate);
  require(optimiser.rate >= 0 && (optimiser.last_rate >= 0 || optimiser.last_rate == AdamWConfig::automatic),
          "the learning rate cannot be negative");
  require(optimiser.decay >= 0, "the weight decay cannot be negative");
  require(model.causal == (objective == Objective::next),
          "the objective `next` needs a causal model, and `masked` a bidirectional one");
  require(objective == Objective::next || model.vocabulary >= 2, "a masked model needs two ids or more");
  if (documents == Documents::separate) require_separable(model);
}

void require_separable(const ModelConfig& model) {
  for (const Variant& variant : model.variants()) {
    require(
        !internal::part_that(&internal::Part::reads_future, variant),
        "{} filters the whole window, so it cannot keep documents separate; join them, or use a filter such "
        "as fir or morlet",
        variant.name());
  }
}

}  // namespace tacet
