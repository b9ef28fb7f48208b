#include "ops/formula/weights/exact_sums.h"

#include <algorithm>
#include <optional>
#include <vector>

namespace tacet::internal::formula {
namespace {

/// A value as   cumsum(by_query)[i] + cumsum(by_key)[j] + other.   Each may be absent. A token's value, which
/// has no index yet, uses `by_key`.
struct Terms {
  Expr by_query, by_key, other;

  int sums() const { return (by_query ? 1 : 0) + (by_key ? 1 : 0); }
  Terms each(auto change) const {
    const auto if_present = [&](Expr x) { return x ? change(x) : x; };
    return {if_present(by_query), if_present(by_key), if_present(other)};
  }
};

Expr plus(Expr a, Expr b) {
  if (a && b) return a + b;
  return a ? a : b;
}

Terms added(const Terms& a, const Terms& b) {
  return {plus(a.by_query, b.by_query), plus(a.by_key, b.by_key), plus(a.other, b.other)};
}

Terms negated(const Terms& x) {
  return x.each([](Expr term) { return -term; });
}

Terms indexed(const Terms& x, Op index) {
  const Expr other = x.other && x.other.node().level == Level::token ? call(index, x.other) : x.other;
  return index == Op::at_query ? Terms{.by_query = x.by_key, .other = other}
                               : Terms{.by_key = x.by_key, .other = other};
}

/// Of op(a, b), where an operand holds a running sum. Nothing if the operation is not linear in it.
std::optional<Terms> terms_of(Op op, const Terms& a, const Terms& b) {
  const auto scales = [](const Terms& factor, const Terms& x) {
    return x.sums() == 1 && factor.sums() == 0 && factor.other.node().level <= Level::head;
  };
  if (op == Op::at_query || op == Op::at_key) return indexed(a, op);
  if (op == Op::negate) return negated(a);
  if (op == Op::add) return added(a, b);
  if (op == Op::subtract) return added(a, negated(b));
  if ((op == Op::multiply || op == Op::divide) && scales(b, a))
    return a.each([&](Expr term) { return call(op, term, b.other); });
  if (op == Op::multiply && scales(a, b)) return b.each([&](Expr term) { return term * a.other; });
  return {};
}

/// The sign stays outside, so that c[i] and −c[j] share one sum.
Expr read_sum(Op sum, Expr summed, Op index) {
  if (summed.node().op != Op::negate) return call(index, call(sum, summed));
  return -read_sum(sum, summed.graph->at(summed.node().operands[0]), index);
}

Expr in_exact_order(const Terms& x) {
  const auto difference = [&](Op sum) {
    const Expr of_query = read_sum(sum, x.by_query, Op::at_query);
    return of_query + read_sum(sum, x.by_key, Op::at_key);
  };
  const Expr rounded = difference(Op::cumsum);
  return plus(x.other, rounded + difference(Op::cumsum_rest));
}

}  // namespace

Formula with_exact_sums(Formula formula) {
  if (!formula.uses(Op::cumsum)) return formula;
  Graph& graph = formula.graph;
  std::vector<Expr> values(graph.size());
  std::vector<Terms> terms(graph.size());
  const auto value_of = [&](Id id) { return id != no_node ? values[id] : Expr(); };
  for (const Id id : graph.needed_by({formula.result})) {
    const Node node = graph[id];  // a copy, as the graph grows
    const auto [x, y, z] = node.operands;
    graph.position = node.position;
    values[id] = x == no_node ? graph.at(id) : graph.apply(node.op, value_of(x), value_of(y), value_of(z));
    terms[id] = node.op == Op::cumsum ? Terms{.by_key = values[x]} : Terms{.other = values[id]};
    const Terms a = x != no_node ? terms[x] : Terms();
    const Terms b = y != no_node ? terms[y] : Terms();
    if (a.sums() + b.sums() > 0) terms[id] = terms_of(node.op, a, b).value_or(terms[id]);
    if (terms[id].sums() == 2) values[id] = in_exact_order(terms[id]);
  }
  formula.result = values[formula.result].id;
  return formula;
}

bool is_rest(const Graph& graph, Id value) {
  return std::ranges::any_of(graph.needed_by({value}),
                             [&](Id id) { return graph[id].op == Op::cumsum_rest; });
}

}  // namespace tacet::internal::formula
