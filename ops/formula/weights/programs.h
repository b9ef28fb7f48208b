// Internal: a formula's two programs, for either interpreter.
#pragma once

#include "ops/formula/language/formula.h"
#include "ops/formula/weights/kernel.h"
#include "ops/formula/weights/schedule.h"

namespace tacet::internal::formula {

/// How a call makes its scores:   s = (q·k + bias / scale − shift) · scale
struct Scoring {
  double scale;
  bool has_bias, has_shift;

  bool operator<(const Scoring& other) const {
    return std::tie(scale, has_bias, has_shift) < std::tie(other.scale, other.has_bias, other.has_shift);
  }
};

struct Programs {
  Program forward, backward;
  /// The formula's nodes that they take as inputs. A head's values count among a query's.
  std::vector<Id> query_values, key_values, lag_values;

  Programs(const Formula& formula, const Scoring& scoring);
};

}  // namespace tacet::internal::formula
