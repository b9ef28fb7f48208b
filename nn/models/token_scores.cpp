#include "nn/models/token_scores.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "engine/check.h"
#include "nn/train/evaluate.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet {
namespace {

/// logits: [rows, vocabulary]. With z the logits less their largest, and S = Σ e^z:
///   loss = ln S − z[target],   entropy = ln S − Σ z·e^z / S,   top probability = 1/S
void add_predictions(TokenScores& scores, const Tensor& logits, const std::int32_t* targets) {
  const Tensor z = logits - amax(logits, 1);
  const Tensor powers = exp(z);
  const std::vector<float> sums = sum(powers, 1).values<float>();
  const std::vector<float> moments = dot(powers, z).values<float>();
  const std::vector<float> all = z.values<float>();
  for (Index row = 0; row < logits.size(0); ++row) {
    const std::int32_t target = targets[row];
    if (target == null_token) continue;
    require(target >= 0 && target < logits.size(1), "TokenScores: there is no token {} among {}", target,
            logits.size(1));
    const std::span<const float> of_row(&all[row * logits.size(1)], logits.size(1));
    const float own = of_row[target];
    scores.ids.push_back(target);
    scores.loss.push_back(std::log(sums[row]) - own);
    scores.entropy.push_back(std::log(sums[row]) - moments[row] / sums[row]);
    scores.top_probability.push_back(1 / sums[row]);
    scores.correct.push_back(std::ranges::max_element(of_row) - of_row.begin() == target ? 1 : 0);
  }
}

}  // namespace

Tensor internal::masses_by_token(const std::vector<Tensor>& by_layer) {
  std::vector<Tensor> parts;
  parts.reserve(by_layer.size());
  for (const Tensor& masses : by_layer) parts.push_back(unsqueeze(transpose(masses), 2));
  return concatenate(parts, 2).copy(DType::f32, Device::cpu);
}

void TokenScores::add(const Transformer& model, const Tensor& inputs, const Tensor& targets, Pass pass) {
  require(targets.shape() == inputs.shape(), "TokenScores: targets {} do not match ids {}", targets.shape(),
          inputs.shape());
  const NoRecording no_recording;
  std::vector<Tensor> by_layer;
  pass.masses = &by_layer;
  const Tensor hidden = reshape(model.hidden(to_device(inputs, model.device()), pass), {inputs.count(), -1});
  const std::vector<std::int32_t> wanted = targets.values<std::int32_t>();

  const Index chunk =
      std::max<Index>((1 << 22) / model.config().vocabulary, 1);  // so many logits are held at once
  for (Index first = 0; first < hidden.size(0); first += chunk) {
    const Tensor logits =
        linear(slice(hidden, 0, first, std::min(chunk, hidden.size(0) - first)), model.output_weight());
    add_predictions(*this, cast(logits, wide(logits.dtype())), &wanted[first]);
  }

  const std::vector<float> all = internal::masses_by_token(by_layer).values<float>();
  const Index heads = model.config().layers * model.config().heads;
  for (Index place = 0; place < inputs.count(); ++place) {
    if (wanted[place] != null_token)
      masses.insert(masses.end(), all.begin() + place * heads, all.begin() + (place + 1) * heads);
  }
}

TokenScores score_tokens(const Transformer& model, const TokenSequence& tokens, Index length) {
  TokenScores scores;
  each_evaluation_batch(model, tokens, {.length = length}, [&](const Batch& batch, const Pass& pass) {
    scores.add(model, batch.ids, batch.targets, pass);
  });
  return scores;
}

}  // namespace tacet
