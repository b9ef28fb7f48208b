// Measuring a model on a text. Nothing here depends on a seed, so figures of different runs compare.
#pragma once

#include "nn/data/token_sequence.h"
#include "nn/train/trainer.h"

namespace tacet {

struct EvaluationOptions {
  Index length = 0;  // of a window; 0: the model's
  Pass pass;
  /// If set, it hears how many of the windows are done.
  std::function<void(Index done, Index windows)> progress;
};

struct Score {
  double loss = 0;   // the mean, in nats a token
  Index tokens = 0;  // how many were scored

  struct Place {
    double loss_sum = 0;
    Index tokens = 0;
  };
  std::vector<Place> places;  // of a window
};

/// Hands over the whole text, in windows that do not overlap, the last partial one included.
void each_evaluation_batch(const Transformer& model, const TokenSequence& tokens,
                           const EvaluationOptions& options,
                           const std::function<void(const Batch&, const Pass&)>& visit);

/// Over those batches.
Score evaluate(const Transformer& model, const TokenSequence& tokens, const EvaluationOptions& options = {});

/// The loss at one random place of each window, with every later token replaced by unrelated text. For a
/// model that does not read the future it is exactly the ordinary loss.
double hidden_future_loss(const Transformer& model, const TokenSequence& tokens,
                          const EvaluationOptions& options = {});

/// The tokens in one fixed random order. Their loss less the ordinary one is the FourierQK paper's gap.
TokenSequence shuffled(const TokenSequence& tokens, Index vocabulary);

/// The layers whose attention weights are all zero on the start of the text. No gradient can revive them.
std::vector<Index> dead_layers(const Transformer& model, const TokenSequence& tokens);

/// After a loss that was not finite: "; " and the line of a formula that is at fault, or nothing.
std::string blame_on_text(const Transformer& model, const TokenSequence& tokens,
                          const EvaluationOptions& options = {});

}  // namespace tacet
