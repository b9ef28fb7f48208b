// Internal: the part of a formula that an attention kernel must compute.
//
// There are T² pairs, but only T queries, keys or lags. So whatever depends on just one of those costs almost
// nothing, and is computed beforehand by ordinary ops. To the kernel it is an input.
#pragma once

#include "ops/formula/language/graph.h"

namespace tacet::internal::formula {

struct Kernel {
  struct Input {
    Id source;    // in the formula's graph
    Level level;  // there. One of level `pair` is an input there too, such as s.
    Id node;
  };
  Graph graph;
  std::vector<Input> inputs;
  std::vector<Id> images;  // of the formula's nodes

  /// For the CPU's interpreter and the GPU's. An input has level `pair` here if it changes along a row.
  static Kernel interpreted(const Graph& formula, Id weight);
  /// For a printed rule, in which every value belongs to one pair. It computes from `lag` itself.
  static Kernel printed(const Graph& formula, const std::vector<Id>& roots);

  /// The sources of the inputs with these levels, in order.
  std::vector<Id> sources(Level level, Level other_level) const;
  std::vector<Id> sources(Level level) const { return sources(level, level); }

  /// An input beyond those, such as a gradient. Here every input's number is its Id.
  Expr new_input(Level level) { return graph.input(static_cast<int>(graph.size()), level); }
};

/// For a Rewriter of a kernel: spells out the operations that no kernel has, such as softmax. A division
/// stays one, since x·(1/x) may miss 1 by a bit, and a `where` or a root would make much of that.
Expr spelt_out(const Node& node, Rewriter& rewritten);

}  // namespace tacet::internal::formula
