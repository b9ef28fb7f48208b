// Internal: what `explain` needs for both kinds of formula.
#pragma once

#include <fmt/core.h>

#include <set>
#include <string>

#include "ops/formula/language/graph.h"

namespace tacet::internal::formula {

struct Step {
  std::string statement;  // in the language of formulas
  std::string remark;
};

struct Explanation {
  std::vector<Step> forward, backward;
};

/// Gives out names, each only once.
class Names {
 public:
  std::string take(std::string wanted) {
    while (!taken_.insert(wanted).second) wanted += '\'';
    return wanted;
  }
  std::string temporary() { return take(fmt::format("t{}", ++temporaries_)); }

 private:
  std::set<std::string> taken_;
  int temporaries_ = 0;
};

/// The nodes that more than one of `order` uses.
inline std::set<Id> shared_among(const Graph& graph, const std::vector<Id>& order) {
  std::set<Id> used;
  std::set<Id> shared;
  for (const Id id : order) {
    for (const Id operand : graph[id].operands) {
      if (operand != no_node && !used.insert(operand).second) shared.insert(operand);
    }
  }
  return shared;
}

}  // namespace tacet::internal::formula
