// Internal: turns a graph into instructions for kernels/math/formula/interpreter.h.
#pragma once

#include "kernels/math/formula/program.h"
#include "ops/formula/language/graph.h"

namespace tacet::internal::formula {

using kernels::formula::Place;
using kernels::formula::Program;

/// Fills in the program's code and slots, and returns the place of each node. Inputs are rows or strips by
/// their level, unless `given` says that they are by key or by lag. `seen` is one of them.
std::vector<Place> schedule(const Graph& graph, Id seen, const std::map<Id, Place>& given,
                            const std::vector<Id>& results, Program& program);

}  // namespace tacet::internal::formula
