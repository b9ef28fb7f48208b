#include "nn/data/batches.h"

#include <algorithm>

#include "engine/check.h"
#include "ops/tokens.h"

namespace tacet {

Batch cut_windows(const ModelConfig& model, const TokenSequence& tokens, std::vector<Window> windows,
                  Index length) {
  const auto count = static_cast<Index>(windows.size());
  std::vector<std::int32_t> ids(count * length), targets(count * length, null_token);
  for (Index row = 0; row < count; ++row) {
    Window& window = windows[row];
    std::int32_t *own_ids = &ids[row * length], *own_targets = &targets[row * length];
    tokens.copy(window.start, length, own_ids);
    if (model.causal) {
      tokens.copy(window.start + 1, length, own_targets);
      continue;
    }
    std::vector<Index> places = window.mask.permutation(length);
    places.resize(std::max<Index>(1, (15 * length + 50) / 100));
    for (const Index place : places) {
      own_targets[place] = own_ids[place];
      own_ids[place] = static_cast<std::int32_t>(model.vocabulary - 1);
    }
  }
  return {Tensor::from(ids, {count, length}), Tensor::from(targets, {count, length})};
}

Batches::Batches(Recipe recipe, TokenSequence tokens)
    : recipe_(std::move(recipe)), tokens_(std::move(tokens)) {
  require(tokens_.size() > recipe_.model.length, "Batches: {} tokens are too few for a window of {}",
          tokens_.size(), recipe_.model.length);
}

Batch Batches::at(Index step, Index first, Index count) {
  const Index length = recipe_.model.length;
  const Random of_step = Random(recipe_.seed).fork("batches").fork(step);
  std::vector<Window> windows;
  for (Index row = first; row < first + count; ++row) {
    Random own = of_step.fork(row);
    const Index start =
        recipe_.fixed_windows ? fixed_start(step * recipe_.batch + row) : own.below(tokens_.size() - length);
    windows.push_back({start, own.fork("mask")});
  }
  return cut_windows(recipe_.model, tokens_, std::move(windows), length);
}

/// Epochs follow each other without a break, so a batch may hold the end of one and the start of the next.
Index Batches::fixed_start(Index sequence) {
  const Index windows = (tokens_.size() - 1) / recipe_.model.length;
  if (epoch_ != sequence / windows) {
    epoch_ = sequence / windows;
    order_ = Random(recipe_.seed).fork("epochs").fork(epoch_).permutation(windows);
  }
  return order_[sequence % windows] * recipe_.model.length;
}

}  // namespace tacet
