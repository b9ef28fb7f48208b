// `decoy`: a learned query must find the second token. At test time a look-alike of the first appears later
// on. The task is easy; it shows what happens to a head whose scores all sink below zero.
#include <nlohmann/json.hpp>

#include "apps/lab/tasks/one_query.h"
#include "engine/check.h"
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

}  // namespace

Json run_decoy(const TaskRequest& request) {
  constexpr Index width = 32;
  Parameters parameters;
  const Parameter tokens = parameters.add("embedding", {decoy_vocabulary, width}, start_normal(1), true);
  const Parameter query = parameters.add("query_token", {1, width}, start_normal(0.1), true);
  const QueryHead head(parameters, request, width);
  const nn::Linear value(parameters, "value", width, width, {.bias = false});
  const nn::Linear read_out(parameters, "read_out", width, decoy_vocabulary);
  parameters.initialise(request.seed, request.device);

  const auto table = [&] { return concatenate({tokens, query}, 0); };
  const auto answer = [&](const StepInputs& puzzles, const Tensor& embeddings) {
    const Guess found = head(puzzles, embeddings, value(embeddings));
    return Guess{read_out(found.logits), found.mass};
  };
  const auto draw = [&](Random& random, Index) { return as_tensors(decoy_puzzles(random, *request.batch)); };
  const Json cost =
      fit_task(request, parameters, steady_adam(request, 0), draw,
               [&](const StepInputs& puzzles) { return puzzle_loss(answer(puzzles, table()), puzzles); });
  if (cost["finished"] == false) return cost;

  const auto test = [&](std::optional<double> noise) {
    return test_puzzles(request, decoy_puzzles, [&](Puzzles& puzzles, Random& random) {
      const Tensor embeddings = noise ? plant_look_alike(puzzles, table(), *noise, random) : table();
      return answer(test_inputs(request, as_tensors(puzzles)), embeddings);
    });
  };
  const TestScore clean = test({});
  Json metrics{{"accuracy", clean.accuracy}, {"dead_rows", clean.dead_rows}, {"tau", head.tau()}};
  for (const double noise : {0.05, 0.2, 0.5, 1.0})
    metrics[fmt::format("decoy_{:g}", noise)] = test(noise).accuracy;
  metrics.update(cost);
  return metrics;
}

}  // namespace tacet::apps
