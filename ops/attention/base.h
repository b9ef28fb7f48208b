// Internal: from a variant to its line in the table of kernels/math/rule_table.h.
#pragma once

#include "kernels/math/rule.h"
#include "ops/attention/core/call.h"

namespace tacet::internal {

struct ChosenBase {
  int place = 0;
  kernels::Settings settings;
  Tensor learned;  // the base's learned head value as [H or 1, 1, 1], if it has one
  Tensor (*plain)(const kernels::Scores<Tensor>&) = nullptr;
  bool ignores_shift = false;  // rows sum to 1 at any level of their scores
};

ChosenBase choose_base(const AttentionCall& call);

}  // namespace tacet::internal
