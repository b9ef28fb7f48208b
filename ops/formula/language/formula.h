// Internal: a formula that has been read. docs/guide/formulas.md follows one through this folder:
//
//   source, parse   text to a graph
//   exact_sums      reorders the terms round `cumsum`, so that they keep their digits
//   kernel          sets apart what changes with every pair; `on_tape` computes the rest with ordinary ops
//   derive          its backward pass, as more nodes
//   programs        those nodes spelt out, from q·k to masked results; `schedule` makes instructions of them
//   bands           the GPU's interpreter for those. The CPU's is kernels/cpu/simd/formula.cpp.
//   one_pass        or the weight taken apart, which `print_rule` writes as C++ for the GPU to compile
//   attend          chooses among them for a call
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
  Id start;           // of an option, a number
  Id size = no_node;  // of a table
};

struct Formula {
  Source source;
  Graph graph;
  Id weight = no_node;
  std::vector<Declaration> declarations;
  std::map<Id, std::string> names;  // of the inputs, and of the values that were assigned
  bool own_positions = false;       // it has the line `own_positions = 1`

  /// Whether the weight depends on this input, or on this operation.
  bool reads(int input) const;
  bool uses(Op op) const;
  /// Whether a constant added to a row's scores is sure to change nothing.
  bool ignores_shift() const;

  /// The same with numbers in the place of these inputs, and all that follows from them worked out.
  Formula with_numbers(const std::map<int, double>& values) const;
};

/// Throws a FormulaError.
Formula parse(const Source& source);

}  // namespace tacet::internal::formula
