#pragma once

#include "apps/cli/command.h"
#include "nn/train/evaluate.h"

namespace tacet::apps {

/// The mean `loss` in up to 32 equal stretches of a window, and the middle `position` of each, as two lists.
Json loss_by_position(const Score& score);

}  // namespace tacet::apps
