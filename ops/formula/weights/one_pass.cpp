#include "ops/formula/weights/one_pass.h"

#include <algorithm>

#include "engine/check.h"
#include "kernels/math/rule.h"
#include "ops/formula/weights/exact_sums.h"
#include "ops/formula/weights/print_rule.h"

namespace tacet::internal::formula {
namespace {

struct Obstacle {
  std::string why;
};

void insist(bool holds, const char* otherwise) {
  if (!holds) throw Obstacle{otherwise};
}

/// What the weight asks of its row.
struct Reductions {
  Id ranked = no_node;  // the argument of softmax, logsumexp and max
  Id summed = no_node;
  bool is_softmax = false;

  explicit Reductions(const Formula& formula) : is_softmax(formula.uses(Op::softmax)) {
    for (const Id id : formula.graph.needed_by({formula.result})) {
      const Node& node = formula.graph[id];
      insist(node.op != Op::lookup || node.level != Level::lag, "it reads a table");
      insist(node.op != Op::before && node.op != Op::after, "it has a running sum along the row");
      if (!reads_row(node.op)) continue;
      insist(!formula.graph[node.operands[0]].is_reduced, "one of its sums or maxima needs another");
      insist(node.op != Op::logsumexp || is_softmax, "it has a logsumexp without its softmax");
      Id& argument = node.op == Op::sum ? summed : ranked;
      insist(argument == no_node || argument == node.operands[0],
             "it needs more than one sum or maximum of a row");
      argument = node.operands[0];
    }
    insist(!is_softmax || summed == no_node, "it needs more than one sum or maximum of a row");
  }
};

/// Sorts the factors of the weight by what they depend on.
class Factors {
 public:
  Expr outer, of_row, of_pair;
  int softmaxes = 0;

  explicit Factors(Expr weight) : outer(weight.number(1)), of_row(outer), of_pair(outer) {
    take(weight, false);
  }

 private:
  void take(Expr x, bool divides) {
    constexpr int most_factors = 100;  // x = x * x, again and again, has very many
    insist(++count_ <= most_factors, "it has too many factors");
    const Node node = x.node();
    const auto operand = [&](int n) { return x.graph->at(node.operands[n]); };
    const auto join = [&](Expr& product) { product = divides ? product / x : product * x; };
    if (node.level <= Level::query) return join(outer);
    if (node.op == Op::multiply || node.op == Op::divide) {
      take(operand(0), divides);
      return take(operand(1), divides != (node.op == Op::divide));
    }
    if (node.op == Op::negate) {
      of_row = -of_row;
      return take(operand(0), divides);
    }
    if (node.level == Level::row) return join(of_row);
    if (!node.is_reduced) return join(of_pair);
    insist(node.op == Op::softmax && !divides && ++softmaxes == 1,
           "a key's weight needs the whole row first");
  }

  int count_ = 0;
};

/// A rule reads one value of a query or of a key. If that is a running sum, its rest comes second.
std::vector<Id> one_value(const Graph& graph, std::vector<Id> values) {
  const auto rests =
      std::stable_partition(values.begin(), values.end(), [&](Id id) { return !is_rest(graph, id); });
  insist(rests - values.begin() <= 1 && values.end() - rests <= 1,
         "it reads more than one value of a query or of a key");
  return values;
}

void take_apart(const Formula& whole, OnePass& found) {
  const Reductions reductions(whole);
  Graph sorted = whole.graph;
  const Factors factors(sorted.at(whole.result));
  insist(reductions.is_softmax == (factors.softmaxes == 1), "a key's weight needs the whole row first");

  Graph& graph = found.formula.graph;
  const Expr shift = graph.input(shift_input, Level::pair);
  const Expr row_sum = graph.input(row_sum_input, Level::pair, true);
  Rewriter rewritten(sorted, graph, [&](Id id, Rewriter&) {
    if (sorted[id].op == Op::max) return graph.input(row_max_input, Level::pair, true);
    if (sorted[id].op == Op::logsumexp) return shift + call(Op::log, row_sum);
    return sorted[id].op == Op::sum ? row_sum : Expr();
  });
  const auto or_zero = [&](Id id) { return id != no_node ? rewritten(id) : graph.number(0); };
  Expr summand = or_zero(reductions.summed);
  Expr weight = rewritten(factors.of_pair.id);
  Expr factor = rewritten(factors.of_row.id);
  if (reductions.is_softmax) {
    summand = call(Op::exp, graph.input(ranked_input, Level::pair, true) - shift);
    weight = weight * summand;
    factor = factor / row_sum;
  }
  const RuleNodes nodes{
      or_zero(reductions.ranked).id, weight.id,          summand.id, factor.id, reductions.is_softmax,
      whole.ignores_shift(),         whole.uses(Op::max)};
  found.outer = rewritten(factors.outer.id).id;

  const Kernel kernel = Kernel::printed(graph, {nodes.ranked, nodes.weight, nodes.summand, nodes.factor});
  found.head_values = kernel.sources(Level::head);
  found.query_values = one_value(graph, kernel.sources(Level::query));
  found.key_values = one_value(graph, kernel.sources(Level::key));
  insist(found.head_values.size() <= kernels::most_head_values, "it reads more than six values of a head");
  insist(Kernel::printed(graph, {nodes.factor}).sources(Level::query).empty(),
         "it mixes a query's value with a sum or a maximum");
  found.printed = print_rule(graph, kernel, nodes);
}

}  // namespace

OnePass::OnePass(const Formula& whole) : formula{.source = whole.source, .declarations = whole.declarations} {
  try {
    take_apart(whole, *this);
  } catch (const Obstacle& met) {
    obstacle = met.why;
  }
}

}  // namespace tacet::internal::formula
