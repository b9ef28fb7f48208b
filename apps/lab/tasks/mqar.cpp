// `mqar`: the field's standard test of recall, through a whole transformer.
#include "apps/lab/tasks/fit.h"
#include "apps/lab/tasks/generators.h"
#include "engine/check.h"
#include "nn/models/calibration.h"
#include "nn/train/memory.h"
#include "ops/attention/core/catalogue.h"

namespace tacet::apps {
namespace {

MqarSizes sizes_of(const RunConfig& config) {
  return {config.recipe.model.vocabulary, config.recipe.model.length, config.task.pairs, config.task.absent};
}

/// On 2,000 fresh sequences, which depend on the seed alone.
TokenScores test_on(const Transformer& model, const MqarSizes& sizes, std::uint64_t seed) {
  Random random = Random(seed).fork("test");
  TokenScores scores;
  for (int part = 0; part < 100; ++part) {
    const Batch batch = mqar_batch(sizes, random, 20);
    scores.add(model, batch.ids, batch.targets);
  }
  return scores;
}

/// Among the keys that are absent, or among those that are not.
double share_right(const TokenScores& scores, bool of_absent) {
  double asked = 0;
  double right = 0;
  for (Index i = 0; i < scores.size(); ++i) {
    if ((scores.ids[i] == mqar_nothing) != of_absent) continue;
    ++asked;
    right += scores.correct[i];
  }
  return right / std::max(asked, 1.0);
}

/// Absent keys are tested at a share of a half, whatever training had.
Json test_mqar(const Transformer& model, const MqarSizes& trained, std::uint64_t seed) {
  MqarSizes half_absent = trained;
  half_absent.absent = 0.5;
  const TokenScores mixed = test_on(model, half_absent, seed);
  Json metrics{{"accuracy", share_right(test_on(model, trained, seed), false)},
               {"hallucination", 1 - share_right(mixed, true)}};
  if (trained.absent > 0) return metrics;
  std::vector<std::uint8_t> is_absent;
  is_absent.reserve(mixed.ids.size());
  for (const std::int32_t target : mixed.ids) is_absent.push_back(target == mqar_nothing ? 1 : 0);
  const Calibration found = calibrate(mixed, is_absent);
  metrics.update({{"auroc_confidence", found.auroc_confidence},
                  {"auroc_mass", found.auroc_mass},
                  {"auroc_both", found.auroc_both}});
  return metrics;
}

Recipe mqar_recipe(const TrainFlags&) {
  return {
      .model =
          {.vocabulary = 256, .length = 64, .layers = 2, .heads = 1, .width = 64, .mlp = nn::MlpKind::none},
      .optimiser = {.rate = 3e-3, .last_rate = 0, .warm_up = 100, .steps = 1500},
      .batch = 64,
      .method = Method::muon};  // under AdamW, softmax's jump takes twice as long to come, and may not finish
}

void check_mqar(const RunConfig& config) {
  sizes_of(config).check();
  for (const Variant& variant : config.recipe.model.variants()) {
    require(!internal::part_that(&internal::Part::reads_future, variant),
            "the task mqar is causal, and {} reads the future; morlet is the causal filter", variant.name());
  }
}

Json run_mqar(const TaskRun& run) {
  const Recipe& recipe = run.config.recipe;
  const MqarSizes sizes = sizes_of(run.config);
  Transformer model(recipe.model);
  require_memory_to_train(model, recipe, 1, run.config.device);
  model.initialise(recipe.seed, run.config.device);
  const auto draw = [&](Random& random, Index) {
    const Batch batch = mqar_batch(sizes, random, recipe.batch);
    return NamedTensors{{"ids", batch.ids}, {"targets", batch.targets}};
  };
  const auto loss = [&](const StepInputs& inputs) {
    model.set_steps_trained(inputs.step);
    return model.loss(inputs.batch.at("ids"), inputs.batch.at("targets"));
  };
  const auto test = [&] {
    model.set_steps_trained(recipe.optimiser.steps);
    return TestResult{test_mqar(model, sizes, recipe.seed)};
  };
  return fit_task(run, model.parameters(), {draw, loss, test},
                  optimiser_for(model, recipe.optimiser, recipe.method));
}

}  // namespace

Task mqar_task() {
  std::vector<std::string> flags = names_of(TrainFlags().model_flags());
  flags.insert(flags.end(), {"--layers", "--heads", "--kv-heads", "--width", "--length", "--pairs",
                             "--vocabulary", "--absent"});
  return {
      .name = "mqar",
      .summary =
          "recall several values through a whole transformer; takes --pairs, --absent and the model's flags",
      .flags = flags,
      .metrics = {accuracy_metric(), hallucination_metric(), share_metric("auroc_confidence"),
                  share_metric("auroc_mass"), share_metric("auroc_both")},
      .recipe = mqar_recipe,
      .check = check_mqar,
      .run = run_mqar};
}

}  // namespace tacet::apps
