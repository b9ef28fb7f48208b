// The line plots of `tacet inspect`.
#pragma once

#include "apps/lab/inspect/findings.h"

namespace tacet::apps {

/// `filter`, and AFA's `precision` and `decay` against lag, where the variant has them. `length` is that of a
/// window.
std::map<std::string, LinePlot> learned_curves(const LearnedAttention& attention, Index length);

/// The share of each head's scores in bins that all the heads have in common.
LinePlot score_histograms(const std::vector<HeadFindings>& heads);

}  // namespace tacet::apps
