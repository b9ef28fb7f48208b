// `recall`: name the value that follows the asked key. A key's own place holds no trace of its value, so one
// head can only do it if its keys are smeared along time, as `fir` smears them.
#include <cmath>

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
constexpr std::array<Index, 4> decoy_counts{1, 2, 4, 8};

std::string decoys_metric(Index count) { return fmt::format("decoys_{}", count); }

Recipe recall_recipe(const TrainFlags& flags) {
  const ModelConfig sizes{.vocabulary = recall_vocabulary, .length = 49, .heads = 1, .width = recall_width};
  Recipe recipe = one_layer_recipe(sizes, 1800, 128, 3e-3, 1e-4);
  if (!flags.layers) return recipe;
  recipe.model = sizes;
  recipe.model.biases = true;
  recipe.model.tied = false;
  recipe.model.wide_start = true;
  return recipe;
}

/// With --layers the model is a whole transformer, and only then has it an MLP.
bool is_transformer(const RunConfig& config) { return config.recipe.model.mlp != nn::MlpKind::none; }

void check_recall(const RunConfig& config) {
  if (!is_transformer(config)) require_fits_one_query(config);
}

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

Json fit_recall(const TaskRun& run, const Parameters& parameters,
                const std::function<Guess(const StepInputs&)>& answer,
                const std::function<TestResult()>& test) {
  const auto draw = [&](Random& random, Index) {
    return as_tensors(recall_puzzles(random, run.config.recipe.batch));
  };
  const auto loss = [&](const StepInputs& puzzles) { return puzzle_loss(answer(puzzles), puzzles); };
  return fit_task(run, parameters, {draw, loss, test});
}

Json recall_with_one_head(const TaskRun& run) {
  const Recipe& recipe = run.config.recipe;
  Parameters parameters;
  const Parameter table =
      parameters.add("embedding", {recall_vocabulary, recall_width}, start_normal(0.5), true);
  const QueryHead head(parameters, recipe);
  const nn::Linear value(parameters, "value", recall_width, recall_width, {.bias = false});
  const nn::Linear read_out(parameters, "read_out", recall_width, recall_classes);
  parameters.initialise(recipe.seed, run.config.device);

  const auto answer = [&](const StepInputs& puzzles, const Tensor& embeddings) {
    const Guess found = head(puzzles, embeddings, value(embeddings));
    return Guess{read_out(found.logits), found.mass};
  };
  const auto score = [&](Index decoys, double noise) {
    return test_puzzles(recipe.seed, recall_puzzles, [&](Puzzles& puzzles, Random& random) {
      const Tensor embeddings = plant_recall_decoys(puzzles, table, decoys, noise, random);
      return answer(test_inputs(run.config, as_tensors(puzzles)), embeddings);
    });
  };
  const auto test = [&] {
    const TestScore clean = score(0, 0);
    TestResult result{{{"accuracy", clean.accuracy}, {"dead_rows", clean.dead_rows}, {"tau", head.tau()}}};
    for (const double noise : decoy_noises) result.metrics[decoy_metric(noise)] = score(1, noise).accuracy;
    for (const Index count : decoy_counts) result.metrics[decoys_metric(count)] = score(count, 0.2).accuracy;
    return result;
  };
  return fit_recall(
      run, parameters, [&](const StepInputs& puzzles) { return answer(puzzles, table); }, test);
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

Json recall_with_transformer(const TaskRun& run) {
  const Recipe& recipe = run.config.recipe;
  Transformer model(recipe.model);
  require_memory_to_train(model, recipe, 1, run.config.device);
  model.initialise(recipe.seed, run.config.device);

  // `dead_rows` and `tau` are those of the last layer, where the asked key reads its value. A layer without
  // weights has no dead rows.
  const auto traced_answer = [&](Puzzles& puzzles, Random&) {
    std::vector<internal::LayerTrace> traces(recipe.model.layers);
    const Guess guess = transformer_answer(model, test_inputs(run.config, as_tensors(puzzles)), &traces);
    const Tensor& weights = traces.back().attention.weights;
    return Guess{guess.logits, weights ? sum(slice(weights, 2, puzzles.length, 1), -1)
                                       : Tensor::full({puzzles.count}, NAN)};
  };
  const auto test = [&] {
    const TestScore score = test_puzzles(recipe.seed, recall_puzzles, traced_answer);
    const double tau = learned_tau(model.attention(recipe.model.layers - 1));
    return TestResult{{{"accuracy", score.accuracy}, {"dead_rows", score.dead_rows}, {"tau", tau}}};
  };
  const auto answer = [&](const StepInputs& puzzles) { return transformer_answer(model, puzzles); };
  return fit_recall(run, model.parameters(), answer, test);
}

Json run_recall(const TaskRun& run) {
  return is_transformer(run.config) ? recall_with_transformer(run) : recall_with_one_head(run);
}

}  // namespace

Task recall_task() {
  Metrics with_decoys;
  for (const double noise : decoy_noises) with_decoys.push_back(share_metric(decoy_metric(noise)));
  for (const Index count : decoy_counts) with_decoys.push_back(share_metric(decoys_metric(count)));
  return {.name = "recall",
          .summary = "name the value that follows the asked key; with --layers, by a whole transformer",
          .flags = {"--layers"},
          .metrics = one_query_metrics(with_decoys),
          .recipe = recall_recipe,
          .check = check_recall,
          .run = run_recall};
}

}  // namespace tacet::apps
