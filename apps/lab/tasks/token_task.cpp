#include "apps/lab/tasks/token_task.h"

#include <algorithm>

#include "engine/check.h"
#include "nn/train/memory.h"
#include "ops/attention/core/catalogue.h"

namespace tacet::apps {

Words transformer_flags() {
  return joined<std::string>(
      {names_of(TrainFlags().model_flags()), {"--layers", "--heads", "--kv-heads", "--width", "--length"}});
}

void require_causal_task(const RunConfig& config) {
  for (const Variant& variant : config.recipe.model.variants()) {
    require(!internal::part_that(&internal::Part::reads_future, variant),
            "the task {} is causal, and {} reads the future; morlet is the causal filter", config.task.name,
            variant.name());
  }
}

Json fit_transformer(const TaskRun& run, const DrawSequences& draw,
                     const std::function<Json(const Transformer&)>& test) {
  const Recipe& recipe = run.config.recipe;
  Transformer model(recipe.model);
  require_memory_to_train(model, recipe, 1, run.config.device);
  model.initialise(recipe.seed, run.config.device, recipe.dtype);
  const auto draw_batch = [&](Random& random, Index) {
    const Batch batch = draw(random, recipe.batch);
    return NamedTensors{{"ids", batch.ids}, {"targets", batch.targets}};
  };
  const auto loss = [&](const StepInputs& inputs) {
    model.set_steps_trained(inputs.step);
    return model.loss(inputs.batch.at("ids"), inputs.batch.at("targets"));
  };
  const auto test_trained = [&] {
    model.set_steps_trained(recipe.optimiser.steps);
    return TestResult{test(model)};
  };
  return fit_task(run, model.parameters(), {draw_batch, loss, test_trained},
                  optimiser_for(model, recipe.optimiser, recipe.method));
}

TokenScores score_fresh_sequences(const Transformer& model, const DrawSequences& draw, Index count,
                                  std::uint64_t seed) {
  constexpr Index at_once = 20;
  Random random = Random(seed).fork("test");
  TokenScores scores;
  for (Index done = 0; done < count; done += at_once) {
    const Batch batch = draw(random, std::min(at_once, count - done));
    scores.add(model, batch.ids, batch.targets);
  }
  return scores;
}

double fresh_accuracy(const Transformer& model, const DrawSequences& draw, std::uint64_t seed) {
  const TokenScores scores = score_fresh_sequences(model, draw, 500, seed);
  return static_cast<double>(std::ranges::count(scores.correct, 1)) / static_cast<double>(scores.size());
}

}  // namespace tacet::apps
