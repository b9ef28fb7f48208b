// `abstain`: recall, but the asked key may be absent, and then the head must say nothing so that a default
// answer wins. Every token carries one of the wrong values, so any weight that leaks is a vote for an error.
#include "apps/lab/tasks/one_query.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

Recipe abstain_recipe(const TrainFlags&) {
  return one_layer_recipe({.vocabulary = abstain_vocabulary, .length = 47, .heads = 1, .width = 32}, 2000,
                          128, 5e-3, 1e-4);
}

Json run_abstain(const TaskRun& run) {
  const Recipe& recipe = run.config.recipe;
  const Index width = recipe.model.width;
  Parameters parameters;
  const Parameter table = parameters.add("embedding", {abstain_vocabulary, width}, start_normal(1), true);
  const Parameter values = parameters.add("values", {abstain_classes, width}, start_normal(1), true);
  const QueryHead head(parameters, recipe);
  parameters.initialise(recipe.seed, run.config.device);

  const auto answer = [&](const StepInputs& puzzles) {
    const Tensor bank = unit_rows(values);
    const Guess found = head(puzzles, table, concatenate({bank, bank, bank}, 0));  // row token mod 8
    const Tensor fallback = embedding(bank, puzzles.batch.at("defaults"));
    return Guess{12 * linear(fallback + 2.5 * found.logits, bank), found.mass};
  };
  // The first fifth of the steps, 400 of the usual 2,000, teach recall alone.
  const auto draw = [&](Random& random, Index step) {
    return as_tensors(abstain_puzzles(random, recipe.batch, step < recipe.optimiser.steps / 5 ? 1 : 0.5));
  };
  const auto loss = [&](const StepInputs& puzzles) { return puzzle_loss(answer(puzzles), puzzles); };
  const auto score = [&](double answerable) {
    return test_puzzles(
        recipe.seed, [&](Random& random, Index count) { return abstain_puzzles(random, count, answerable); },
        [&](Puzzles& puzzles, Random&) { return answer(test_inputs(run.config, as_tensors(puzzles))); });
  };
  const auto test = [&] {
    const TestScore present = score(1), absent = score(0);
    return TestResult{{{"accuracy", present.accuracy},
                       {"hallucination", 1 - absent.accuracy},
                       {"mass_answerable", present.mass},
                       {"mass_unanswerable", absent.mass},
                       {"dead_rows", present.dead_rows},
                       {"tau", head.tau()}}};
  };
  return fit_task(run, parameters, {draw, loss, test});
}

}  // namespace

Task abstain_task() {
  const Metric answerable{.name = "mass_answerable", .scale = Metric::Scale::mass};
  const Metric unanswerable{.name = "mass_unanswerable",
                            .better = Metric::Better::lower,
                            .scale = Metric::Scale::mass,
                            .has_own_table = true};
  return {.name = "abstain",
          .summary = "recall, but stay silent when the asked key is absent",
          .metrics = one_query_metrics({hallucination_metric(), answerable, unanswerable}),
          .recipe = abstain_recipe,
          .check = require_fits_one_query,
          .run = run_abstain};
}

}  // namespace tacet::apps
