#include "nn/train/evaluate.h"

#include <algorithm>

#include "engine/check.h"
#include "nn/data/batches.h"
#include "nn/layers/layer_trace.h"
#include "nn/train/memory.h"
#include "ops/elementwise.h"
#include "ops/formula/blame.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet {
namespace {

/// How a text divides into windows, and those into batches.
struct EvaluationPlan {
  Index places, length, rows;

  EvaluationPlan(const Transformer& model, const TokenSequence& tokens, const EvaluationOptions& options) {
    require(tokens.size() >= 2, "a text of {} tokens is too short to evaluate; give two or more",
            tokens.size());
    places = tokens.size() - (model.config().causal ? 1 : 0);  // nothing follows the last token
    length = std::min(options.length > 0 ? options.length : model.config().length, places);
    // Enough tokens at once to fill a GPU, or few enough to stay in a CPU's cache.
    rows = std::clamp<Index>((model.device() == Device::cpu ? 1024 : 16384) / length, 1, places / length);
    require_memory_to_run(model, rows * length, model.device());
  }
};

Pass pass_for(const Transformer& model, const Batch& batch, Pass pass) {
  if (batch.segment) pass.segment = to_device(batch.segment, model.device());
  return pass;
}

/// Adds to the sum of losses, not yet to a mean.
void add_losses(const Transformer& model, const Batch& batch, const Pass& pass, Score& total) {
  const NoRecording no_recording;
  const Tensor hidden = model.hidden(to_device(batch.ids, model.device()), pass);
  const std::vector<double> losses =
      linear_token_losses(hidden, model.output_weight(), to_device(batch.targets, model.device())).values();
  const std::vector<std::int32_t> targets = batch.targets.values<std::int32_t>();
  const auto length = static_cast<std::size_t>(batch.ids.size(1));
  total.places.resize(std::max(total.places.size(), length));
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] == null_token) continue;
    total.loss += losses[i];
    ++total.tokens;
    total.places[i % length].loss_sum += losses[i];
    ++total.places[i % length].tokens;
  }
}

Batch validation_windows(const Transformer& model, const TokenSequence& tokens, Index start, Index count,
                         Index length) {
  const Random masks = Random(0).fork("validation");
  std::vector<Window> windows;
  for (Index at = start; at < start + count * length; at += length) windows.push_back({at, masks.fork(at)});
  return cut_windows(model.config(), tokens, std::move(windows), length);
}

/// Windows first … first + count − 1, going round the text again when it runs out. Each scores one random
/// place; with `hide`, what follows that place is unrelated text.
Batch sampled_places(const TokenSequence& tokens, const EvaluationPlan& plan, Index first, Index count,
                     bool hide) {
  const Index length = plan.length, size = tokens.size();
  std::vector<std::int32_t> ids(count * length), targets(count * length, null_token);
  std::vector<Index> starts;
  for (Index row = 0; row < count; ++row) {
    Random random = Random(0).fork("hidden future").fork(first + row);
    const Index start = (first + row) % (plan.places / length) * length;
    starts.push_back(start);
    const Index scored = random.below(length), elsewhere = 1 + random.below(size - 1);
    for (Index t = 0; t < length; ++t)
      ids[row * length + t] = tokens[(start + t + (hide && t > scored ? elsewhere : 0)) % size];
    targets[row * length + scored] = tokens[start + scored + 1];
  }
  return {Tensor::from(ids, {count, length}), Tensor::from(targets, {count, length}),
          segment_of_windows(tokens, starts, length)};
}

}  // namespace

void each_evaluation_batch(const Transformer& model, const TokenSequence& tokens,
                           const EvaluationOptions& options,
                           const std::function<void(const Batch&, const Pass&)>& visit) {
  const EvaluationPlan plan(model, tokens, options);
  const Index windows = plan.places / plan.length, rest = plan.places % plan.length;
  const auto hand_over = [&](const Batch& batch) { visit(batch, pass_for(model, batch, options.pass)); };
  for (Index first = 0; first < windows; first += plan.rows) {
    const Index count = std::min(plan.rows, windows - first);
    hand_over(validation_windows(model, tokens, first * plan.length, count, plan.length));
    if (options.progress) options.progress(first + count, windows);
  }
  if (rest > 0) hand_over(validation_windows(model, tokens, plan.places - rest, 1, rest));
}

Score evaluate(const Transformer& model, const TokenSequence& tokens, const EvaluationOptions& options) {
  Score total;
  each_evaluation_batch(model, tokens, options,
                        [&](const Batch& batch, const Pass& pass) { add_losses(model, batch, pass, total); });
  total.loss /= static_cast<double>(total.tokens);
  return total;
}

double hidden_future_loss(const Transformer& model, const TokenSequence& tokens,
                          const EvaluationOptions& options) {
  require(model.config().causal, "hidden_future_loss: a bidirectional model is meant to read both ways");
  const EvaluationPlan plan(model, tokens, options);
  // A short text has too few windows for a steady mean, so it is sampled more than once, as far as that is
  // cheap.
  constexpr Index enough_windows = 256;
  constexpr Index affordable_tokens = 32768;
  const Index wanted = std::min({plan.places, enough_windows, affordable_tokens / plan.length});
  const Index windows = std::max(plan.places / plan.length, wanted);
  Score hidden, shown;
  for (Index first = 0; first < windows; first += plan.rows) {
    const Index count = std::min(plan.rows, windows - first);
    for (const bool hide : {true, false}) {
      const Batch batch = sampled_places(tokens, plan, first, count, hide);
      add_losses(model, batch, pass_for(model, batch, options.pass), hide ? hidden : shown);
    }
    if (options.progress) options.progress(first + count, windows);
  }
  // Only the rise is sampled. Whether the chosen places are easy or hard cancels out of it, so the result
  // can be ranked beside a causal model's ordinary loss.
  return evaluate(model, tokens, options).loss +
         (hidden.loss - shown.loss) / static_cast<double>(hidden.tokens);
}

TokenSequence shuffled(const TokenSequence& tokens, Index vocabulary) {
  std::vector<std::int32_t> ids;
  ids.reserve(tokens.size());
  for (const Index place : Random(0).fork("gap").permutation(tokens.size())) ids.push_back(tokens[place]);
  TokenSequence mixed(ids, vocabulary);
  if (!tokens.is_separated()) return mixed;
  // The documents keep their places, so that only the order of the tokens differs.
  std::vector<std::int32_t> document(tokens.size());
  tokens.number_documents(0, tokens.size(), document.data());
  for (Index place = 1; place < tokens.size(); ++place) {
    if (document[place] != document[place - 1]) mixed.start_document(place);
  }
  return mixed.separated({});
}

std::vector<Index> dead_layers(const Transformer& model, const TokenSequence& tokens) {
  const NoRecording no_recording;
  const Index length = std::min({model.config().length, tokens.size(), Index{128}});
  const Index rows = std::min<Index>(tokens.size() / length, 2);
  std::vector<internal::LayerTrace> traces(model.config().layers);
  model.hidden(Tensor::from(tokens.ids(0, rows * length), {rows, length}, model.device()),
               {.traces = &traces});
  std::vector<Index> dead;
  for (Index layer = 0; layer < model.config().layers; ++layer) {
    const std::vector<internal::AttentionTrace> calls = internal::calls_with_weights(traces[layer].attention);
    const auto is_dead = [](const internal::AttentionTrace& call) {
      return sum(abs(call.weights)).item() == 0;
    };
    if (!calls.empty() && std::ranges::all_of(calls, is_dead)) dead.push_back(layer);
  }
  return dead;
}

std::string blame_on_text(const Transformer& model, const TokenSequence& tokens,
                          const EvaluationOptions& options) {
  if (model.config().formulas.empty()) return "";
  const Index searched = std::min<Index>(tokens.size(), 16384);  // the search is slow
  return internal::formula::blame_for([&] { evaluate(model, tokens.part(0, searched), options); });
}

}  // namespace tacet
