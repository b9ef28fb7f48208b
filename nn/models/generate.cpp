#include "nn/models/generate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/check.h"
#include "engine/context.h"
#include "nn/layers/rounded_weights.h"
#include "nn/models/token_scores.h"
#include "ops/attention/core/catalogue.h"
#include "ops/matmul.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet {

void internal::require_causal(const ModelConfig& config) {
  require(
      config.causal,
      "the model is a masked encoder: it reads the future to fill in gaps, so it cannot continue a text; {}",
      advice().train_decoder);
  for (const Variant& variant : config.variants()) {
    require(
        !internal::part_that(&internal::Part::reads_future, variant),
        "{} filters over the whole window, so the model reads the future and cannot continue a text; train "
        "a causal filter such as fir or morlet",
        variant.name());
  }
}

Decoder::Decoder(const Transformer& model, bool keeps_masses)
    : model_(model), caches_(model.config().layers), keeps_masses_(keeps_masses) {
  internal::require_causal(model.config());
}

Decoder::~Decoder() = default;

Tensor Decoder::feed(const std::vector<std::int32_t>& ids) {
  const ModelConfig& config = model_.config();
  require(!ids.empty(), "Decoder: feed at least one token");
  for (const std::int32_t id : ids)
    require(id >= 0 && id < config.vocabulary, "Decoder: there is no token {} among {}", id,
            config.vocabulary);

  context_.insert(context_.end(), ids.begin(), ids.end());
  auto unread = static_cast<Index>(ids.size());
  if (static_cast<Index>(context_.size()) > config.length) {
    // The kept tokens move to new positions, so their keys are worked out again.
    unread = std::clamp(unread, config.length / 2, config.length);
    context_.erase(context_.begin(), context_.end() - unread);
    caches_.assign(config.layers, {});
  }

  const NoRecording no_recording;
  const std::vector<std::int32_t> fresh(context_.end() - unread, context_.end());
  std::vector<Tensor> by_layer;
  const Pass pass{.masses = keeps_masses_ ? &by_layer : nullptr, .caches = &caches_};
  const Tensor hidden = model_.hidden(Tensor::from(fresh, {1, unread}, model_.device()), pass);
  if (keeps_masses_)
    masses_ =
        reshape(slice(internal::masses_by_token(by_layer), 1, unread - 1, 1), {config.layers, config.heads});
  const Tensor logits = linear(slice(hidden, 1, unread - 1, 1), model_.output_weight());
  return reshape(logits, {config.vocabulary}).copy(DType::f32, Device::cpu);
}

void Sampling::check() const {
  require(temperature >= 0, "the temperature must be 0 (greedy) or more, not {}", temperature);
  require(top_k >= 0, "top-k must be 0 (all tokens) or more, not {}", top_k);
  require(top_p > 0 && top_p <= 1, "top-p must be above 0 and at most 1, not {}", top_p);
}

std::int32_t Sampling::draw(const std::vector<float>& logits, Random& random) const {
  check();
  require(
      !logits.empty() && std::all_of(logits.begin(), logits.end(), [](float x) { return std::isfinite(x); }),
      "the model's output is not finite, so its weights are damaged; train it again");
  const auto best = std::max_element(logits.begin(), logits.end());
  if (temperature == 0) return static_cast<std::int32_t>(best - logits.begin());

  std::vector<std::int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  if (top_k > 0 || top_p < 1) {
    std::stable_sort(ids.begin(), ids.end(),
                     [&](std::int32_t a, std::int32_t b) { return logits[a] > logits[b]; });
    if (top_k > 0) ids.resize(std::min<std::size_t>(top_k, ids.size()));
  }
  std::vector<double> sums;  // of the weights so far
  sums.reserve(ids.size());
  double total = 0;
  for (const std::int32_t id : ids)
    sums.push_back(total += std::exp((static_cast<double>(logits[id]) - *best) / temperature));

  const auto last = std::lower_bound(sums.begin(), sums.end(), top_p * total);
  return ids[std::upper_bound(sums.begin(), last, random.uniform() * *last) - sums.begin()];
}

namespace {

/// A token reads every weight, so on the CPU a bf16 copy nearly halves its time. One is made if it gives the
/// same numbers, if there is ample memory, and if enough tokens follow to repay the copying.
DType type_of_decoding_weights(const Transformer& model, Index tokens) {
  const auto bytes = static_cast<std::size_t>(model.parameters().count()) * sizeof(float);
  const bool repays = tokens >= 32 && 2 * bytes <= internal::backend(Device::cpu).total_memory();
  return repays && internal::loses_nothing_in_bf16(model.parameters()) ? DType::bf16 : model.dtype();
}

/// Calls `emit(id, logits, decoder)` for each token.
void draw_tokens(const Transformer& model, bool keeps_masses, const std::vector<std::int32_t>& prompt,
                 Index count, Index vocabulary, const Sampling& sampling, Random random, const auto& emit) {
  const internal::RoundedWeights rounded(model.parameters(), type_of_decoding_weights(model, count));
  Decoder decoder(model, keeps_masses);
  std::vector<std::int32_t> unread = prompt;
  for (Index made = 0; made < count; ++made) {
    const Tensor logits = decoder.feed(unread);
    unread = {sampling.draw(slice(logits, 0, 0, vocabulary).values<float>(), random)};
    emit(unread[0], logits, decoder);
  }
}

}  // namespace

void generate(const Transformer& model, const std::vector<std::int32_t>& prompt, Index count,
              Index vocabulary, const Sampling& sampling, Random random,
              const std::function<void(std::int32_t)>& emit) {
  draw_tokens(model, false, prompt, count, vocabulary, sampling, random,
              [&](std::int32_t id, const Tensor&, const Decoder&) { emit(id); });
}

void generate_with_masses(const Transformer& model, const std::vector<std::int32_t>& prompt, Index count,
                          Index vocabulary, const Sampling& sampling, Random random,
                          const std::function<void(const DrawnToken&)>& emit) {
  draw_tokens(model, true, prompt, count, vocabulary, sampling, random,
              [&](std::int32_t id, const Tensor& logits, const Decoder& decoder) {
                const double loss =
                    cross_entropy(unsqueeze(logits, 0), Tensor::from(std::vector{id}, {1})).item();
                emit({id, -loss, decoder.masses()});
              });
}

}  // namespace tacet
