// Batches, and the measurements of a model on a text.
#include "nn/train/evaluate.h"

#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>

#include "nn/data/batches.h"
#include "nn/models/causality.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::testing::measuring {
namespace {

using Ids = std::vector<std::int32_t>;

/// 0, 1, 2…, so that an id tells its place.
TokenSequence counting(Index count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), 0);
  return {ids, count};
}

TokenSequence random_text(Index count, Index vocabulary) {
  Random random(4);
  Ids ids(count);
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random.below(vocabulary));
  return {ids, vocabulary};
}

Ids ids_of(const Tensor& x) { return x.values<std::int32_t>(); }

ModelConfig model_with(const std::string& attention) {
  return {.vocabulary = 40, .length = 8, .layers = 2, .heads = 2, .width = 16, .attention = attention};
}

TEST_CASE("A batch depends only on the seed and the step, and its slices make the whole", "[evaluate]") {
  Recipe recipe{.model = {.vocabulary = 201, .length = 8, .causal = GENERATE(true, false)},
                .batch = 6,
                .fixed_windows = GENERATE(false, true)};
  Batches walked(recipe, counting(200)), fresh(recipe, counting(200));
  for (Index step = 0; step < 9; ++step) walked.at(step);
  const Tensor ids = fresh.at(5).ids;
  CHECK(ids_of(walked.at(5).ids) == ids_of(ids));
  CHECK(ids_of(walked.at(5, 2, 3).ids) == ids_of(slice(ids, 0, 2, 3)));
  CHECK(ids_of(walked.at(6).ids) != ids_of(ids));
  recipe.seed = 1;
  CHECK(ids_of(Batches(recipe, counting(200)).at(5).ids) != ids_of(ids));
}

TEST_CASE("Random windows reach both ends of the text, and their targets are the next tokens", "[evaluate]") {
  const Batch batch = Batches({.model = {.length = 4}, .batch = 64}, counting(7)).at(0);
  Ids ids = ids_of(batch.ids);
  CHECK(*std::min_element(ids.begin(), ids.end()) == 0);
  CHECK(*std::max_element(ids.begin(), ids.end()) == 5);
  for (std::int32_t& id : ids) ++id;
  CHECK(ids == ids_of(batch.targets));
}

TEST_CASE("Each epoch has every fixed window once, in a new order", "[evaluate]") {
  Batches batches({.model = {.length = 2}, .batch = 10, .fixed_windows = true}, counting(22));
  const Ids first = ids_of(batches.at(0).ids);
  const Ids second = ids_of(batches.at(1).ids);
  const Ids all = counting(20).ids(0, 20);
  CHECK(first != second);
  CHECK(std::is_permutation(first.begin(), first.end(), all.begin()));
  CHECK(std::is_permutation(second.begin(), second.end(), all.begin()));
}

TEST_CASE("A masked window hides 15% of its tokens, and scores just those", "[evaluate]") {
  const ModelConfig model{.vocabulary = 101, .causal = false};
  const Batch batch = cut_windows(model, counting(100), {{10, Random(1)}}, 40);
  const Ids ids = ids_of(batch.ids), targets = ids_of(batch.targets);
  CHECK(std::count(ids.begin(), ids.end(), 100) == 6);
  for (int t = 0; t < 40; ++t) {
    CHECK((ids[t] == 100 ? targets[t] : ids[t]) == 10 + t);
    CHECK((ids[t] == 100) == (targets[t] != null_token));
  }
}

TEST_CASE("Evaluation scores every token but the first, once", "[evaluate]") {
  const Index size = GENERATE(2, 8, 9, 10, 1100);
  ModelConfig config = model_with("sm");
  config.dropout = 0.5;
  config.wide_start = true;
  Transformer model(config);
  model.initialise(1);
  const TokenSequence text = random_text(size, 40);
  double total = 0;
  for (Index start = 0; start + 1 < size; start += 8) {
    const Index count = std::min<Index>(8, size - 1 - start);
    const auto row = [&](Index first) { return Tensor::from(text.ids(first, count), {1, count}); };
    total += static_cast<double>(count) * cross_entropy(model.logits(row(start)), row(start + 1)).item();
  }
  const Score score = evaluate(model, text);
  CHECK(score.tokens == size - 1);
  CHECK(score.loss == Approx(total / static_cast<double>(size - 1)).epsilon(1e-5));
}

TEST_CASE("The probe tells which models read the future, even before training", "[evaluate]") {
  const auto fails_probe = [](const std::string& attention, bool causal = true) {
    ModelConfig config = model_with(attention);
    config.causal = causal;
    config.length = 37;
    Transformer model(config);
    model.initialise(1);
    return reads_future(model);
  };
  // Under `dc` all of a row's scores are equal, so what the filter read cancels.
  for (const char* attention :
       {"sm", "pn_fir_c", "entmax", "rela", "sm_o_xsa", "sm_morlet", "afa", "sm_fourier:shape=dc"}) {
    INFO(attention);
    CHECK_FALSE(fails_probe(attention));
  }
  for (const char* attention :
       {"sm_fourier", "sm/sm_fourier", "sm_fourier:shape=nyquist", "sm_fourier:shape=hat"}) {
    INFO(attention);
    CHECK(fails_probe(attention));
  }
  CHECK(fails_probe("sm", false));
}

TEST_CASE("Outputs that are not finite pass neither for causal nor for a leak", "[evaluate]") {
  Transformer model({.vocabulary = 4, .length = 8, .layers = 1, .width = 8});
  model.initialise(1);
  model.parameters().tensors().at("norm.gain").fill(NAN);
  CHECK(std::isinf(future_leak(model)));
  CHECK_FALSE(reads_future(model));
}

TEST_CASE("Hiding the future unmasks a leak, and costs an honest model nothing", "[evaluate]") {
  // No model can predict random tokens, so any loss below ln 4 = 1.39 is cheating.
  const std::string attention = GENERATE("sm", "sm_fourier");
  const Recipe recipe{
      .model = {.vocabulary = 4, .length = 8, .layers = 1, .heads = 4, .width = 32, .attention = attention},
      .optimiser = {.rate = 1e-2, .last_rate = 1e-3, .warm_up = 20, .steps = 400},
      .batch = 16};
  const TokenSequence text = random_text(60000, 4), valid = text.part(50000, 10000);
  Transformer model(recipe.model);
  model.initialise(1);
  Trainer trainer(model, {recipe.optimiser});
  Batches batches(recipe, text.part(0, 50000));
  for (Index step = 0; step < recipe.optimiser.steps; ++step) trainer.step(batches.at(step));
  const double loss = evaluate(model, valid).loss, hidden = hidden_future_loss(model, valid);
  if (attention == "sm") {
    CHECK(hidden == Approx(loss).epsilon(1e-9));
  } else {
    CHECK(loss < 1.3);
    CHECK(hidden > 1.39);
  }
}

TEST_CASE("The check with the future hidden reads a bounded number of tokens", "[evaluate]") {
  Transformer model(
      {.vocabulary = 50, .layers = 1, .heads = 1, .width = 2, .attention = "sm_rope", .window = 2});
  model.initialise(0);
  const TokenSequence text(Ids(9000, 1), 50);
  Index most_windows = 0;
  const auto count = [&](Index, Index windows) { most_windows = std::max(most_windows, windows); };
  hidden_future_loss(model, text, {.length = 4000, .progress = count});
  CHECK(most_windows == 8);
}

TEST_CASE("Shuffling keeps the tokens and loses their order", "[evaluate]") {
  const Ids plain = counting(50).ids(0, 50), mixed = shuffled(counting(50), 50).ids(0, 50);
  CHECK(mixed != plain);
  CHECK(std::is_permutation(mixed.begin(), mixed.end(), plain.begin()));
}

TEST_CASE("A layer is dead only if all its rows are", "[evaluate]") {
  Transformer model(model_with("pn_tau:start=-1/pn_tau:start=100"));
  model.initialise(1);
  CHECK(dead_layers(model, counting(40)) == std::vector<Index>{1});
}

}  // namespace
}  // namespace tacet::testing::measuring
