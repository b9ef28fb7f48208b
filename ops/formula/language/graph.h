// Internal: a formula as a graph of operations. Every stage of the compiler reads one graph and builds
// another.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/math/functions.h"

namespace tacet::internal::formula {

using kernels::Op;

/// A node's place in its graph. Its operands come before it.
using Id = int;
inline constexpr Id no_node = -1;

/// In the formula's text, from 1.
struct Position {
  int line = 1, column = 1;
};

/// What a value changes with, and so how often it must be computed. A token's value becomes a query's or a
/// key's when it is indexed. `row` is a query's value that needs its keys, such as their sum. In a vector
/// formula, all levels above `head` just mean that the value may change from token to token.
enum class Level : std::uint8_t { constant, head, token, query, key, lag, row, pair };

struct Node {
  Op op;
  std::array<Id, 3> operands{no_node, no_node, no_node};
  double number = 0;  // of a number; of an input, which one it is
  Level level = Level::constant;
  bool has_gradient = false;  // it depends on something that training changes
  bool is_reduced = false;    // it depends on other keys of the row
  Position position;

  int input() const { return static_cast<int>(number); }
};

/// How an operation is written: `exp`, `+`, `max`. Several may share a name.
struct Spelling {
  Op op;
  std::string_view name;
  int operands;
  int precedence = 0;  // of an operator; the higher binds first. 0 for a function.
  bool is_public = true;
};
const std::vector<Spelling>& spellings();
const Spelling& spelling_of(Op op);

/// Whether it looks along a row: `sum`, `softmax`, `before` and their like.
bool reads_row(Op op);

class Graph;

/// A handle to a node, with which new nodes can be written as maths.
struct Expr {
  Graph* graph = nullptr;
  Id id = no_node;

  explicit operator bool() const { return id != no_node; }
  const Node& node() const;
  Expr number(double value) const;
};

/// It holds each value only once, works out constants, and drops steps that do nothing.
class Graph {
 public:
  Expr number(double value);
  Expr input(int which, Level level, bool has_gradient = false);
  Expr apply(Op op, Expr a, Expr b = {}, Expr c = {});

  Expr at(Id id) { return {this, id}; }
  const Node& operator[](Id id) const { return nodes_[id]; }
  Id size() const { return static_cast<Id>(nodes_.size()); }

  /// The roots and all that they depend on, operands first.
  std::vector<Id> needed_by(const std::vector<Id>& roots) const;

  Position position;  // which new nodes get

 private:
  Expr simplified(Op op, Expr a, Expr b, Expr c);
  Expr add(Node node);

  std::vector<Node> nodes_;
  std::map<std::tuple<Op, std::array<Id, 3>, std::uint64_t>, Id> known_;
};

inline Expr call(Op op, Expr a, Expr b = {}, Expr c = {}) { return a.graph->apply(op, a, b, c); }
inline Expr operator-(Expr x) { return call(Op::negate, x); }
inline Expr operator+(Expr a, Expr b) { return call(Op::add, a, b); }
inline Expr operator-(Expr a, Expr b) { return call(Op::subtract, a, b); }
inline Expr operator*(Expr a, Expr b) { return call(Op::multiply, a, b); }
inline Expr operator/(Expr a, Expr b) { return call(Op::divide, a, b); }

/// x**y by multiplying, which is far faster. Nothing, unless y is a small whole number.
Expr as_product(Expr x, Expr y);

/// Copies nodes into another graph, each once, with whatever they depend on.
class Rewriter {
 public:
  /// Returns what is to stand for the node, or nothing to have it copied as it is. It may call the rewriter.
  using Replace = std::function<Expr(Id, Rewriter&)>;

  Rewriter(const Graph& from, Graph& to, Replace replace)
      : from_(from), to_(to), replace_(std::move(replace)), images_(from.size(), no_node) {}

  Expr operator()(Id id);
  /// What each node became; `no_node` for one that was never asked for.
  const std::vector<Id>& images() const { return images_; }

 private:
  const Graph& from_;
  Graph& to_;
  Replace replace_;
  std::vector<Id> images_;
};

}  // namespace tacet::internal::formula
