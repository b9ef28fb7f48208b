// Internal: reverse-mode differentiation of a graph. It is the tape's algorithm, but it builds nodes where
// the tape computes numbers, so it runs once for a formula and not once for every call.
#pragma once

#include "ops/formula/language/graph.h"

namespace tacet::internal::formula {

/// `seeds` gives the gradient of some nodes. Returns that of every node, by its Id: `no_node` if none
/// arrives. A value that a row's keys share gets the sum of theirs.
std::vector<Id> derive(Graph& graph, const std::map<Id, Id>& seeds);

}  // namespace tacet::internal::formula
