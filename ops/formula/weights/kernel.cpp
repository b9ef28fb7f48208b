#include "ops/formula/weights/kernel.h"

namespace tacet::internal::formula {
namespace {

Kernel kernel_of(const Graph& formula, const std::vector<Id>& roots, bool is_printed) {
  Kernel kernel;
  Rewriter rewritten(formula, kernel.graph, [&](Id id, Rewriter&) {
    const Node& node = formula[id];
    const bool stays = node.level >= Level::row || (is_printed && node.level == Level::lag);
    if (node.op == Op::number || (stays && node.op != Op::input)) return Expr();
    const Level level = is_printed || node.level > Level::query ? Level::pair : Level::query;
    const Expr input = kernel.graph.input(kernel.graph.size(), level, node.has_gradient);
    kernel.inputs.push_back({id, node.level == Level::constant ? Level::head : node.level, input.id});
    return input;
  });
  for (const Id root : roots) rewritten(root);
  kernel.images = rewritten.images();
  return kernel;
}

Expr any_power(Expr x, Expr y) {
  if (const Expr product = as_product(x, y)) return product;
  return call(Op::power_by_log, x, y, call(Op::log, call(Op::abs, x)));  // backward shares the logarithm
}

}  // namespace

Kernel Kernel::interpreted(const Graph& formula, Id weight) { return kernel_of(formula, {weight}, false); }
Kernel Kernel::printed(const Graph& formula, const std::vector<Id>& roots) {
  return kernel_of(formula, roots, true);
}

std::vector<Id> Kernel::sources(Level level, Level other_level) const {
  std::vector<Id> found;
  for (const Input& input : inputs) {
    if (input.level == level || input.level == other_level) found.push_back(input.source);
  }
  return found;
}

Expr spelt_out(const Node& node, Rewriter& rewritten) {
  const Expr x = rewritten(node.operands[0]);
  const Expr y = rewritten(node.operands[1]);
  if (node.op == Op::detach) return x;
  if (node.op == Op::power) return any_power(x, y);
  if (node.op != Op::softmax && node.op != Op::logsumexp) return {};
  const Expr row_max = call(Op::max, x);
  const Expr summand = call(Op::exp, x - row_max);
  const Expr row_sum = call(Op::sum, summand);
  return node.op == Op::softmax ? summand * call(Op::reciprocal, row_sum) : row_max + call(Op::log, row_sum);
}

}  // namespace tacet::internal::formula
