#include "ops/formula/language/formula.h"

#include <algorithm>

namespace tacet::internal::formula {
namespace {

/// What a constant added to a row's scores does to a value.
enum class Response { nothing, shifts, other };

Response response_of(const Graph& graph, const Node& node, const std::vector<Response>& known) {
  if (node.op == Op::input) return node.input() == score ? Response::shifts : Response::nothing;
  Response worst = Response::nothing;
  for (const Id operand : node.operands) {
    if (operand != no_node) worst = std::max(worst, known[operand]);
  }
  if (worst != Response::shifts) return worst;
  const auto is_fixed_along_row = [&](int n) {
    const Level level = graph[node.operands[n]].level;
    return known[node.operands[n]] == Response::nothing && (level <= Level::query || level == Level::row);
  };
  if (node.op == Op::softmax) return Response::nothing;
  if (node.op == Op::add || node.op == Op::subtract || node.op == Op::negate) return Response::shifts;
  if (node.op == Op::multiply && (is_fixed_along_row(0) || is_fixed_along_row(1))) return Response::shifts;
  return node.op == Op::divide && is_fixed_along_row(1) ? Response::shifts : Response::other;
}

}  // namespace

bool Formula::reads(int input) const {
  return std::ranges::any_of(graph.needed_by({result}),
                             [&](Id id) { return graph[id].op == Op::input && graph[id].input() == input; });
}

bool Formula::uses(Op op) const {
  return std::ranges::any_of(graph.needed_by({result}), [&](Id id) { return graph[id].op == op; });
}

bool Formula::ignores_shift() const {
  std::vector<Response> responses(graph.size());
  for (const Id id : graph.needed_by({result})) responses[id] = response_of(graph, graph[id], responses);
  return responses[result] == Response::nothing;
}

Formula Formula::with_numbers(const std::map<int, double>& values) const {
  Formula bound{.source = source, .declarations = declarations};
  Rewriter rewritten(graph, bound.graph, [&](Id id, Rewriter&) {
    const bool is_given = graph[id].op == Op::input && values.contains(graph[id].input());
    return is_given ? bound.graph.number(values.at(graph[id].input())) : Expr();
  });
  bound.result = rewritten(result).id;
  for (Declaration& declared : bound.declarations) {
    declared.start = rewritten(declared.start).id;
    declared.size = rewritten(declared.size).id;
  }
  return bound;
}

}  // namespace tacet::internal::formula
