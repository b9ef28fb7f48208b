// `abstain`: recall, but the asked key may be absent, and then the head must say nothing so that a default
// answer wins. Every token carries one of the wrong values, so any weight that leaks is a vote for an error.
#include <nlohmann/json.hpp>

#include "apps/lab/tasks/one_query.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::apps {

Json run_abstain(const TaskRequest& request) {
  constexpr Index width = 32;
  Parameters parameters;
  const Parameter table = parameters.add("embedding", {abstain_vocabulary, width}, start_normal(1), true);
  const Parameter values = parameters.add("values", {abstain_classes, width}, start_normal(1), true);
  const QueryHead head(parameters, request, width);
  parameters.initialise(request.seed, request.device);

  const auto answer = [&](const StepInputs& puzzles) {
    const Tensor bank = unit_rows(values);
    const Guess found = head(puzzles, table, concatenate({bank, bank, bank}, 0));  // row token mod 8
    const Tensor fallback = embedding(bank, puzzles.batch.at("defaults"));
    return Guess{12 * linear(fallback + 2.5 * found.logits, bank), found.mass};
  };
  // The first fifth of the steps, 400 of the usual 2,000, teach recall alone.
  const auto draw = [&](Random& random, Index step) {
    return as_tensors(abstain_puzzles(random, *request.batch, step < *request.steps / 5 ? 1 : 0.5));
  };
  const Json cost =
      fit_task(request, parameters, steady_adam(request, 1e-4), draw,
               [&](const StepInputs& puzzles) { return puzzle_loss(answer(puzzles), puzzles); });
  if (cost["finished"] == false) return cost;

  const auto test = [&](double answerable) {
    return test_puzzles(
        request, [&](Random& random, Index count) { return abstain_puzzles(random, count, answerable); },
        [&](Puzzles& puzzles, Random&) { return answer(test_inputs(request, as_tensors(puzzles))); });
  };
  const TestScore present = test(1), absent = test(0);
  Json metrics{{"accuracy", present.accuracy},    {"hallucination", 1 - absent.accuracy},
               {"mass_answerable", present.mass}, {"mass_unanswerable", absent.mass},
               {"dead_rows", present.dead_rows},  {"tau", head.tau()}};
  metrics.update(cost);
  return metrics;
}

}  // namespace tacet::apps
