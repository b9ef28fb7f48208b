#include "apps/lab/tasks/one_query.h"

#include <algorithm>

#include "engine/check.h"
#include "ops/attention/afa/afa.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::apps {

void require_fits_one_query(const RunConfig& config) {
  const Variant variant = config.recipe.model.variants()[0];
  const auto refuse = [&](bool applies, const char* reason) {
    require(!applies, "the task {} cannot use '{}': {}; compare it on text instead", config.task.name,
            variant.name(), reason);
  };
  const auto is_vector_formula = [](const internal::Part* part) { return part->vector_formula != nullptr; };
  refuse(std::ranges::any_of(internal::parts_of(variant), is_vector_formula),
         "a vector formula needs a query for every token, and here there is only one query");
  const internal::Base& base = internal::base_of(variant);
  const bool base_reads_own_token =
      base.formula ? base.pairs_query_with_key
                   : variant.word("output") != "estimate" || variant.word("form") == "radial";
  refuse(internal::part_that(&internal::Part::reads_own_value, variant) ||
             internal::part_that(&internal::Part::reads_presence, variant) || base_reads_own_token,
         "it needs the query's own token, and here the query stands outside the sequence");
  refuse(internal::part_that(&internal::Part::filters_queries, variant),
         "it filters queries along time, and here there is only one");
  refuse(internal::is_scan(variant), "it never reads the query");
}

Metrics one_query_metrics(const Metrics& more) {
  const Metric dead_rows{"dead_rows", Metric::Better::lower, Metric::Scale::share};
  return joined<Metric>({{accuracy_metric(), dead_rows, {"tau"}}, more});
}

std::string decoy_metric(double noise) { return fmt::format("decoy_{:g}", noise); }

QueryHead::QueryHead(Parameters& parameters, const Recipe& recipe)
    : steps_(recipe.optimiser.steps),
      query_(parameters, "query", recipe.model.width, recipe.model.width, {.bias = false}),
      key_(parameters, "key", recipe.model.width, recipe.model.width, {.bias = false}),
      attention_(parameters, "attention.", recipe.model.variants()[0],
                 {.head_width = recipe.model.width, .decays = true, .token_width = recipe.model.width}) {}

NamedTensors as_tensors(const Puzzles& puzzles) {
  NamedTensors batch{{"tokens", Tensor::from(puzzles.tokens, {puzzles.count, puzzles.length})},
                     {"asked", id_tensor(puzzles.asked, Device::cpu)},
                     {"answers", id_tensor(puzzles.answers, Device::cpu)}};
  if (!puzzles.defaults.empty()) batch["defaults"] = id_tensor(puzzles.defaults, Device::cpu);
  return batch;
}

Guess QueryHead::operator()(const StepInputs& puzzles, const Tensor& embeddings, const Tensor& values) const {
  const Tensor tokens = unsqueeze(puzzles.batch.at("tokens"), 1);
  const Tensor asked = reshape(puzzles.batch.at("asked"), {-1, 1, 1});
  const Index step = puzzles.step;
  // The one query lines up with the last key, so it sees them all.
  const AttentionInputs inputs{embedding(query_(embeddings), asked), embedding(key_(embeddings), tokens),
                               embedding(values, tokens)};
  const Tensor x = attention_.variant().token_values().empty()
                       ? Tensor()
                       : embedding(embeddings, puzzles.batch.at("tokens"));
  const Tensor y = reshape(attention_(inputs, {}, step, x), {tokens.size(0), -1});
  if (step < steps_) return {y};
  internal::AttentionTrace trace;
  attention_(inputs, {.trace = &trace}, step, x);
  return {y, sum(trace.weights, -1)};
}

double learned_tau(const LearnedAttention& attention) {
  return attention.variant().has("tau") ? attention.learned().at("tau").item() : 0;
}

TestScore test_puzzles(std::uint64_t seed, const std::function<Puzzles(Random&, Index count)>& generate,
                       const std::function<Guess(Puzzles&, Random&)>& answer) {
  constexpr Index parts = 16, count = 125;
  TestScore total;
  for (Index part = 0; part < parts; ++part) {
    Random random = Random(seed).fork("test").fork(part);
    Puzzles puzzles = generate(random, count);
    const Guess guess = answer(puzzles, random);
    const std::vector<double> logits = guess.logits.values();
    const Index classes = guess.logits.size(-1);
    for (Index n = 0; n < count; ++n) {
      const auto row = logits.begin() + n * classes;
      total.accuracy += std::max_element(row, row + classes) - row == puzzles.answers[n] ? 1 : 0;
    }
    for (const double mass : guess.mass.values()) {
      total.mass += mass;
      total.dead_rows += mass == 0 ? 1 : 0;
    }
  }
  return {total.accuracy / (parts * count), total.mass / (parts * count), total.dead_rows / (parts * count)};
}

Tensor puzzle_loss(const Guess& guess, const StepInputs& puzzles) {
  return cross_entropy(guess.logits, puzzles.batch.at("answers"));
}

Tensor id_tensor(const TaskIds& ids, Device device) {
  return Tensor::from(ids, {static_cast<Index>(ids.size())}, device);
}

Tensor unit_rows(const Tensor& x) { return x / sqrt(maximum(dot(x, x), 1e-24)); }

}  // namespace tacet::apps
