// `recall`: name the value that follows the asked key. A key's own place holds no trace of its value, so one
// head can only do it if its keys are smeared along time, as `fir` smears them.
#include <nlohmann/json.hpp>

#include "apps/lab/tasks/one_query.h"
#include "engine/check.h"
#include "nn/layers/layer_trace.h"
#include "nn/models/transformer.h"
#include "nn/train/memory.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

constexpr Index recall_width = 64;
constexpr double recall_decay = 1e-4;

/// Puts near copies of the asked key in free slots, and returns the table with a new row for each.
Tensor plant_recall_decoys(Puzzles& puzzles, const Tensor& table, Index decoys, double noise,
                           Random& random) {
  const Tensor asked = embedding(table, id_tensor(puzzles.asked, table.device()));
  std::vector<Tensor> rows{table};
  for (Index d = 0; d < decoys; ++d) {
    const Tensor direction = unit_rows(to_device(random.normal(asked.shape()), table.device()));
    rows.push_back(asked + noise * sqrt(dot(asked, asked)) * direction);
    for (Index n = 0; n < puzzles.count; ++n) {
      const Index place = puzzles.free_slots[n * recall_free_slots + d];
      puzzles.tokens[n * puzzles.length + place] =
          static_cast<std::int32_t>(table.size(0) + d * puzzles.count + n);
    }
  }
  return concatenate(rows, 0);
}

Json fit_recall(const TaskRequest& request, const Parameters& parameters,
                const std::function<Guess(const StepInputs&)>& answer) {
  const auto draw = [&](Random& random, Index) { return as_tensors(recall_puzzles(random, *request.batch)); };
  return fit_task(request, parameters, steady_adam(request, recall_decay), draw,
                  [&](const StepInputs& puzzles) { return puzzle_loss(answer(puzzles), puzzles); });
}

Json recall_with_one_head(const TaskRequest& request) {
  Parameters parameters;
  const Parameter table =
      parameters.add("embedding", {recall_vocabulary, recall_width}, start_normal(0.5), true);
  const QueryHead head(parameters, request, recall_width);
  const nn::Linear value(parameters, "value", recall_width, recall_width, {.bias = false});
  const nn::Linear read_out(parameters, "read_out", recall_width, recall_classes);
  parameters.initialise(request.seed, request.device);

  const auto answer = [&](const StepInputs& puzzles, const Tensor& embeddings) {
    const Guess found = head(puzzles, embeddings, value(embeddings));
    return Guess{read_out(found.logits), found.mass};
  };
  const Json cost =
      fit_recall(request, parameters, [&](const StepInputs& puzzles) { return answer(puzzles, table); });
  if (cost["finished"] == false) return cost;

  const auto test = [&](Index decoys, double noise) {
    return test_puzzles(request, recall_puzzles, [&](Puzzles& puzzles, Random& random) {
      const Tensor embeddings = plant_recall_decoys(puzzles, table, decoys, noise, random);
      return answer(test_inputs(request, as_tensors(puzzles)), embeddings);
    });
  };
  const TestScore clean = test(0, 0);
  Json metrics{{"accuracy", clean.accuracy}, {"dead_rows", clean.dead_rows}, {"tau", head.tau()}};
  for (const double noise : {0.05, 0.2, 0.5, 1.0})
    metrics[fmt::format("decoy_{:g}", noise)] = test(1, noise).accuracy;
  for (const Index decoys : {1, 2, 4, 8})
    metrics[fmt::format("decoys_{}", decoys)] = test(decoys, 0.2).accuracy;
  metrics.update(cost);
  return metrics;
}

/// The asked key follows the sequence, and the model's next token is its answer.
Guess transformer_answer(Transformer& model, const StepInputs& puzzles,
                         std::vector<internal::LayerTrace>* traces = nullptr) {
  const Tensor& tokens = puzzles.batch.at("tokens");
  const Tensor ids = concatenate({tokens, unsqueeze(puzzles.batch.at("asked"), 1)}, 1);
  model.set_steps_trained(puzzles.step);
  const Tensor hidden = model.hidden(ids, {.traces = traces});
  return {linear(reshape(slice(hidden, 1, tokens.size(1), 1), {tokens.size(0), -1}),
                 slice(model.output_weight(), 0, recall_first_value, recall_classes))};
}

Json recall_with_transformer(const TaskRequest& request) {
  Transformer model(task_model(request).value());
  require_memory_to_train(model, {.model = model.config(), .batch = *request.batch}, 1, request.device);
  model.initialise(request.seed, request.device);
  const Json cost = fit_recall(request, model.parameters(),
                               [&](const StepInputs& puzzles) { return transformer_answer(model, puzzles); });
  if (cost["finished"] == false) return cost;

  // `dead_rows` and `tau` are those of the last layer, where the asked key reads its value.
  const TestScore score = test_puzzles(request, recall_puzzles, [&](Puzzles& puzzles, Random&) {
    std::vector<internal::LayerTrace> traces(*request.layers);
    const Guess guess = transformer_answer(model, test_inputs(request, as_tensors(puzzles)), &traces);
    return Guess{guess.logits, sum(slice(traces.back().attention.weights, 2, puzzles.length, 1), -1)};
  });
  const LearnedAttention& last = model.attention(*request.layers - 1);
  Json metrics{{"accuracy", score.accuracy}, {"dead_rows", score.dead_rows}, {"tau", learned_tau(last)}};
  metrics.update(cost);
  return metrics;
}

}  // namespace

ModelConfig recall_transformer(const TaskRequest& request) {
  return {.vocabulary = recall_vocabulary,
          .length = 49,
          .layers = request.layers.value(),
          .heads = 1,
          .width = recall_width,
          .attention = request.attention,
          .biases = true,
          .tied = false,
          .wide_start = true};
}

Json run_recall(const TaskRequest& request) {
  return request.layers ? recall_with_transformer(request) : recall_with_one_head(request);
}

}  // namespace tacet::apps
