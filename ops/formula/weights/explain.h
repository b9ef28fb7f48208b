// Internal: a formula's forward pass and its derived backward pass, as lines to read.
#pragma once

#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

struct Step {
  std::string statement;  // in the language of formulas
  std::string remark;
};

struct Explanation {
  std::vector<Step> forward, backward;
};

Explanation explain(const Formula& formula);

}  // namespace tacet::internal::formula
