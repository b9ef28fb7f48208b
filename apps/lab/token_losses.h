// A loss in more detail than its mean: by position in the window, or token by token.
#pragma once

#include "apps/cli/command.h"
#include "engine/io/files.h"
#include "nn/models/token_scores.h"
#include "nn/tokenizers/tokenizer.h"
#include "nn/train/evaluate.h"

namespace tacet::apps {

/// The mean `loss` in up to 32 equal stretches of a window, and the middle `position` of each, as two lists.
Json loss_by_position(const Score& score);

/// The CSV of `eval --per-token`. It is written as the scores come, and takes the place of any earlier one
/// only at `finish`.
class TokenTable {
 public:
  /// Throws if the path holds a file that is not such a table. The tokenizer must outlive this object.
  TokenTable(const std::string& path, const ModelConfig& model, const Tokenizer& tokenizer);

  /// The entries from `first` on.
  void add(const TokenScores& scores, Index first);
  void finish() { file_.commit(); }

 private:
  internal::AtomicFile file_;
  const Tokenizer& tokenizer_;
  Index heads_;
};

}  // namespace tacet::apps
