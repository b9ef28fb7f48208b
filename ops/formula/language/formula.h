// Internal: a formula that has been read. This folder is the compiler's front end, which knows nothing of
// kernels or tensors:
//
//   source, parser   from text to a graph
//   graph            the graph, and how to rewrite one
//   derive           its backward pass, as more nodes
//   notation         from nodes back to text
#pragma once

#include "ops/formula/language/source.h"

namespace tacet::internal::formula {

/// The inputs of a formula's graph. Declaration n follows as `first_declared` + n.
// clang-format off
enum Builtin : int {
  score, product, query_square, key_square, query_place, key_place, lag, key_count, head, head_count, head_width,
  is_causal, first_declared
};
// clang-format on

struct Declaration {
  enum Kind { option, learned, table, token };
  std::string name;
  Kind kind;
  Position position;
  Id start = no_node;  // of an option, a number
  Id size = no_node;   // of a table
};

struct Formula {
  Source source;
  Graph graph;
  Id result = no_node;  // the value of the last statement
  std::vector<Declaration> declarations;
  std::map<Id, std::string> names;  // of the inputs, and of the values that were assigned
  bool own_positions = false;       // it has the line `own_positions = 1`

  /// Whether the result depends on this input, or on this operation.
  bool reads(int input) const;
  bool uses(Op op) const;
  /// Whether a constant added to a row's scores is sure to change nothing.
  bool ignores_shift() const;

  /// The same with numbers in the place of these inputs, and all that follows from them worked out.
  Formula with_numbers(const std::map<int, double>& values) const;
};

}  // namespace tacet::internal::formula
