// Internal: the filters along time that come before the scores.
#pragma once

#include "ops/attention/call.h"

namespace tacet::internal {

/// Replaces the call's keys, and perhaps its queries, by their filtered form. Without a filter it does
/// nothing.
void filter_along_time(AttentionCall& call);

}  // namespace tacet::internal
