#include "ops/formula/language/derive.h"

namespace tacet::internal::formula {
namespace {

/// 1 at the first visible key where x is the row's maximum, or its k-th largest.
Expr first_to_reach(Expr x, Expr row_max) {
  const Expr reaches = call(Op::equal, x, row_max);
  return call(Op::greater, reaches, call(Op::before, reaches));
}

/// Of r = x**y. It is 0 where x is.
Expr slope_by_exponent(Expr x, Expr r) {
  const Expr slope = r * call(Op::log, call(Op::abs, x));
  const bool is_never_zero = x.node().op == Op::number && x.node().number != 0;
  return is_never_zero ? slope : call(Op::where, x, slope, x.number(0));
}

/// The gradient of operand n of r = op(x, y, ·), where g is the gradient of r.
Expr gradient_of_operand(Expr r, int n, Expr g) {
  const Node node = r.node();
  const Expr x = r.graph->at(node.operands[0]);
  const Expr y = r.graph->at(node.operands[1]);
  const Expr zero = r.number(0);
  const Expr one = r.number(1);
  const bool of_x = n == 0;
  const auto times = [&](Expr slope) { return call(Op::chain, g, slope); };
  const auto over = [&](Expr divisor) { return times(call(Op::reciprocal, divisor)); };
  const auto passes = [&](Expr test, bool if_true) {
    return call(Op::where, test, if_true ? g : zero, if_true ? zero : g);
  };

  // clang-format off
  switch (node.op) {
    case Op::negate:     return -g;
    case Op::exp:        return times(r);
    case Op::expm1:      return times(call(Op::exp, x));
    case Op::log:        return over(x);
    case Op::log1p:      return over(one + x);
    case Op::sqrt:       return over(r.number(2) * r);
    case Op::tanh:       return times(one - r * r);
    case Op::sigmoid:    return times(r * call(Op::sigmoid, -x));  // 1 − r would lose its digits
    case Op::softplus:   return times(call(Op::sigmoid, x));
    case Op::logsigmoid: return times(call(Op::sigmoid, -x));
    case Op::relu:       return passes(call(Op::greater, r, zero), true);
    case Op::reciprocal: return -times(r * r);
    case Op::abs:        return times(call(Op::sign, x));
    case Op::sin:        return times(call(Op::cos, x));
    case Op::cos:        return -times(call(Op::sin, x));
    case Op::add:        return g;
    case Op::subtract:   return of_x ? g : -g;
    case Op::multiply:   return times(of_x ? y : x);
    case Op::divide:     return of_x ? over(y) : -call(Op::chain, over(y), r);
    case Op::power:      return times(of_x ? call(Op::chain, y, call(Op::power, x, y - one)) : slope_by_exponent(x, r));
    case Op::maximum:    return passes(call(Op::greater_equal, x, y), of_x);
    case Op::minimum:    return passes(call(Op::less_equal, x, y), of_x);
    case Op::where:      return of_x ? Expr() : passes(x, n == 1);
    case Op::sum:        return g;
    case Op::kth:
    case Op::max:        return passes(first_to_reach(x, r), true);
    case Op::before:     return call(Op::after, g);
    case Op::after:      return call(Op::before, g);
    case Op::logsumexp:  return times(call(Op::softmax, x));
    case Op::softmax:    return call(Op::chain, g - call(Op::sum, times(r)), r);
    // The tape does these, so only `explain` asks.
    case Op::cumsum:     return g + call(Op::after, g);
    case Op::at_query:
    case Op::at_key:
    case Op::lookup:     return g;
    default:             return {};
  }
  // clang-format on
}

}  // namespace

std::vector<Id> derive(Graph& graph, const std::map<Id, Id>& seeds) {
  struct Arrived {
    Expr own, from_keys;  // the second is still to be summed over the row
  };
  const auto add_to = [](Expr& total, Expr more) { total = total ? total + more : more; };
  std::vector<Arrived> arrived(graph.size());
  std::vector<Id> gradients(graph.size(), no_node);
  const auto send = [&](Id to, Expr gradient, bool is_for_each_key) {
    const bool is_shared = is_for_each_key && graph[to].level != Level::pair;
    if (gradient) add_to(is_shared ? arrived[to].from_keys : arrived[to].own, gradient);
  };
  for (const auto& [id, seed] : seeds) send(id, graph.at(seed), graph[seed].level == Level::pair);

  for (Id id = static_cast<Id>(arrived.size()) - 1; id >= 0; --id) {
    const Node node = graph[id];  // a copy, as the graph grows
    if (!node.has_gradient) continue;
    Expr gradient = arrived[id].own;
    if (arrived[id].from_keys) add_to(gradient, call(Op::sum, arrived[id].from_keys));
    gradients[id] = gradient.id;
    for (int n = 0; gradient && n < 3; ++n) {
      const Id operand = node.operands[n];
      if (operand != no_node && graph[operand].has_gradient)
        send(operand, gradient_of_operand(graph.at(id), n, gradient),
             node.level == Level::pair || reads_row(node.op));
    }
  }
  return gradients;
}

}  // namespace tacet::internal::formula
