// Does the heads' silence tell anything that the output's own confidence does not?
#pragma once

#include "nn/models/token_scores.h"

namespace tacet {

/// Each is the area under the ROC curve of a logistic probe: the chance that it ranks a token with the event
/// above one without. A half is no better than guessing. The probes are fitted on the first half of the
/// tokens, and judged on the second.
struct Calibration {
  double auroc_confidence = 0;  // from the entropy and the top probability
  double auroc_mass = 0;        // from the mass of every head that has weights
  double auroc_both = 0;
};

/// For the event that the likeliest token is wrong.
Calibration calibrate(const TokenScores& scores);
/// For another event, with a 1 for each token that has it. Throws unless both halves have tokens with and
/// without.
Calibration calibrate(const TokenScores& scores, const std::vector<std::uint8_t>& events);

}  // namespace tacet
