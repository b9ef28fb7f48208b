// Internal: the GPU's general path, which takes any formula. It goes through the queries a chunk at a time: a
// batched product gives the chunk's q·k, one row kernel interprets the program, and further products use its
// results.
#pragma once

#include <optional>

#include "ops/attention/core/call.h"

namespace tacet::internal::formula {

/// As `run_rule`, for a rule that has programs. It is made of ordinary kernels, so the tests run it on the
/// CPU too, in f64, and with chunks of their own size.
Tensor attend_in_chunks(const AttentionCall& call, const RuleInputs& rule, std::optional<Index> chunk = {});

}  // namespace tacet::internal::formula
