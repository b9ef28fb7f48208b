// `decoy`: a learned query must find the second token. At test time a look-alike of the first appears later
// on. The task is easy; it shows what happens to a head whose scores all sink below zero.
#include "apps/lab/tasks/one_query.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

/// Puts a noisy copy of the key, of the key's length, at place 5. Returns the table with a new row for each.
Tensor plant_look_alike(Puzzles& puzzles, const Tensor& table, double noise, Random& random) {
  TaskIds keys;
  for (Index n = 0; n < puzzles.count; ++n) {
    keys.push_back(puzzles.tokens[n * puzzles.length]);
    puzzles.tokens[n * puzzles.length + 5] = static_cast<std::int32_t>(table.size(0) + n);
  }
  const Tensor key = embedding(table, id_tensor(keys, table.device()));
  const Tensor noisy = key + to_device(random.normal(key.shape(), noise), table.device());
  return concatenate({table, unit_rows(noisy) * sqrt(dot(key, key))}, 0);
}

Recipe decoy_recipe(const TrainFlags&) {
  return one_layer_recipe({.vocabulary = decoy_vocabulary, .length = 15, .heads = 1, .width = 32}, 2000, 128,
                          5e-3, 0);
}

Json run_decoy(const TaskRun& run) {
  const Recipe& recipe = run.config.recipe;
  const Index width = recipe.model.width;
  Parameters parameters;
  const Parameter tokens = parameters.add("embedding", {decoy_vocabulary, width}, start_normal(1), true);
  const Parameter query = parameters.add("query_token", {1, width}, start_normal(0.1), true);
  const QueryHead head(parameters, recipe);
  const nn::Linear value(parameters, "value", width, width, {.bias = false});
  const nn::Linear read_out(parameters, "read_out", width, decoy_vocabulary);
  parameters.initialise(recipe.seed, run.config.device);

  const auto table = [&] { return concatenate({tokens, query}, 0); };
  const auto answer = [&](const StepInputs& puzzles, const Tensor& embeddings) {
    const Guess found = head(puzzles, embeddings, value(embeddings));
    return Guess{read_out(found.logits), found.mass};
  };
  const auto draw = [&](Random& random, Index) { return as_tensors(decoy_puzzles(random, recipe.batch)); };
  const auto loss = [&](const StepInputs& puzzles) { return puzzle_loss(answer(puzzles, table()), puzzles); };
  const auto score = [&](std::optional<double> noise) {
    return test_puzzles(recipe.seed, decoy_puzzles, [&](Puzzles& puzzles, Random& random) {
      const Tensor embeddings = noise ? plant_look_alike(puzzles, table(), *noise, random) : table();
      return answer(test_inputs(run.config, as_tensors(puzzles)), embeddings);
    });
  };
  const auto test = [&] {
    const TestScore clean = score({});
    TestResult result{{{"accuracy", clean.accuracy}, {"dead_rows", clean.dead_rows}, {"tau", head.tau()}}};
    for (const double noise : decoy_noises) result.metrics[decoy_metric(noise)] = score(noise).accuracy;
    return result;
  };
  return fit_task(run, parameters, {draw, loss, test});
}

}  // namespace

Task decoy_task() {
  Metrics with_decoys;
  for (const double noise : decoy_noises) with_decoys.push_back(share_metric(decoy_metric(noise)));
  return {.name = "decoy",
          .summary = "find the token after the key, though a look-alike of the key comes later",
          .metrics = one_query_metrics(with_decoys),
          .recipe = decoy_recipe,
          .check = require_fits_one_query,
          .run = run_decoy};
}

}  // namespace tacet::apps
