#include "nn/data/batches.h"

#include <algorithm>
#include <bit>

#include "engine/check.h"
#include "ops/tokens.h"

namespace tacet {
namespace {

/// Where `place` goes in a random order of 0 … count − 1 that is never held. A Feistel network shuffles the
/// numbers below the next power of four, and is applied again until the result is below `count`.
Index place_in_unheld_order(const Random& order, Index place, Index count) {
  constexpr int rounds = 4;
  const int half_bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count)) + 1) / 2;
  const Index half_size = Index{1} << half_bits;
  do {
    Index high = place / half_size;
    Index low = place % half_size;
    for (int round = 0; round < rounds; ++round) {
      high ^= order.fork(round).fork(low).below(half_size);
      std::swap(high, low);
    }
    place = high * half_size + low;
  } while (place >= count);
  return place;
}

}  // namespace

Tensor segment_of_windows(const TokenSequence& tokens, const std::vector<Index>& starts, Index length) {
  if (!tokens.is_separated()) return {};
  const Index count = std::ssize(starts);
  std::vector<std::int32_t> numbers(count * length);
  for (Index row = 0; row < count; ++row)
    tokens.number_documents(starts[row], length, &numbers[row * length]);
  return Tensor::from(numbers, {count, length});
}

Batch cut_windows(const ModelConfig& model, const TokenSequence& tokens, std::vector<Window> windows,
                  Index length) {
  const auto count = static_cast<Index>(windows.size());
  std::vector<std::int32_t> ids(count * length), targets(count * length, null_token);
  std::vector<Index> starts;
  for (Index row = 0; row < count; ++row) {
    Window& window = windows[row];
    starts.push_back(window.start);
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
  return {Tensor::from(ids, {count, length}), Tensor::from(targets, {count, length}),
          segment_of_windows(tokens, starts, length)};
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
  const Random order = Random(recipe_.seed).fork("epochs").fork(sequence / windows);
  if (has_token_files_)
    return place_in_unheld_order(order, sequence % windows, windows) * recipe_.model.length;
  if (epoch_ != sequence / windows) {
    epoch_ = sequence / windows;
    order_ = Random(order).permutation(windows);
  }
  return order_[sequence % windows] * recipe_.model.length;
}

}  // namespace tacet
