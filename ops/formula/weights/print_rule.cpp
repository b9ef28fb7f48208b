#include "ops/formula/weights/print_rule.h"

#include "engine/check.h"
#include "ops/formula/language/derive.h"
#include "ops/formula/weights/exact_sums.h"

namespace tacet::internal::formula {
namespace {

/// Nodes of a kernel, by the name of their field in Values.
using Fields = std::map<std::string, Id>;

std::string field_of_input(const Node& source) {
  static const std::map<int, std::string> fields{{score, "s"},
                                                 {product, "dot"},
                                                 {lag, "lag"},
                                                 {ranked_input, "ranked"},
                                                 {shift_input, "softmax_shift"},
                                                 {row_max_input, "row_max"},
                                                 {row_sum_input, "row_sum"}};
  return fields.at(source.input());
}

std::string cpp_number(double exact) {
  const auto value = static_cast<float>(exact);
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value > 0 ? "HUGE_VALF" : "-HUGE_VALF";
  return fmt::format("{:.8e}F", value);
}

std::string cpp_operation(const Node& node) {
  std::vector<std::string> operands;
  for (const Id operand : node.operands) {
    if (operand != no_node) operands.push_back(fmt::format("v{}", operand));
  }
  const Spelling& spelling = spelling_of(node.op);
  if (node.op == Op::negate) return "-" + operands[0];
  if (node.op >= Op::add && node.op <= Op::divide)
    return listed(operands, fmt::format(" {} ", spelling.name));
  static const std::map<Op, std::string_view> enumerators{
      {Op::maximum, "maximum"},       {Op::minimum, "minimum"},     {Op::less, "less"},
      {Op::less_equal, "less_equal"}, {Op::greater, "greater"},     {Op::greater_equal, "greater_equal"},
      {Op::equal, "equal"},           {Op::not_equal, "not_equal"}, {Op::chain, "chain"}};
  return fmt::format("compute(Op::{}, {})",
                     enumerators.contains(node.op) ? enumerators.at(node.op) : spelling.name,
                     listed(operands));
}

class RulePrinter {
 public:
  RulePrinter(const Graph& formula, const Kernel& kernel) : kernel_(kernel) {
    int heads = 0;
    for (const Kernel::Input& input : kernel.inputs) {
      std::string& field = reads_[input.node];
      if (input.level == Level::head) field = fmt::format("head[{}]", heads++);
      if (input.level == Level::query) field = is_rest(formula, input.source) ? "query_rest" : "query";
      if (input.level == Level::key) field = is_rest(formula, input.source) ? "key_rest" : "key";
      if (input.level > Level::key) field = field_of_input(formula[input.source]);
    }
  }

  /// One function that sets these fields of x, and one that takes their gradients on to the inputs' in d.
  std::string functions(const std::string& name, const Fields& results) const {
    Kernel both = kernel_;
    std::map<Id, std::string> reads;
    for (const auto& [node, field] : reads_) reads[node] = "x." + field;
    std::map<Id, Id> seeds;
    Fields assigned;
    for (const auto& [field, source] : results) {
      const Id node = assigned["x." + field + " ="] = kernel_.images[source];
      const Expr seed = both.new_input(Level::pair);
      reads[seed.id] = "d." + field;
      seeds[node] = (seeds.contains(node) ? both.graph.at(seeds[node]) + seed : seed).id;
    }
    const std::vector<Id> gradients = derive(both.graph, seeds);
    Fields added;
    for (const auto& [node, field] : reads_) {
      if (gradients[node] != no_node) added["d." + field + " +="] = gradients[node];
    }
    return function(name + "(Values& x)", both.graph, reads, assigned) +
           function(name + "_backward(const Values& x, Values& d)", both.graph, reads, added);
  }

 private:
  std::string function(const std::string& signature, const Graph& graph,
                       const std::map<Id, std::string>& reads, const Fields& writes) const {
    Graph plain;
    Rewriter rewritten(graph, plain, [&](Id id, Rewriter& again) { return spelt_out(graph[id], again); });
    std::vector<Id> roots;
    std::string last_lines;
    for (const auto& [target, node] : writes)
      last_lines += fmt::format("    {} v{};\n", target, roots.emplace_back(rewritten(node).id));

    std::string text = "  TACET_INLINE static void " + signature + " {\n";
    for (const Id id : plain.needed_by(roots)) {
      const Node& node = plain[id];
      const std::string value = node.op == Op::number  ? cpp_number(node.number)
                                : node.op == Op::input ? reads.at(node.input())
                                                       : cpp_operation(node);
      text += fmt::format("    const float v{} = {};\n", id, value);
    }
    return text + last_lines + "  }\n";
  }

  const Kernel& kernel_;
  std::map<Id, std::string> reads_;  // each input's field
};

}  // namespace

std::string print_rule(const Graph& formula, const Kernel& kernel, const RuleNodes& nodes) {
  const RulePrinter printer(formula, kernel);
  return fmt::format(
      "struct Printed {{\n"
      "  static constexpr bool is_softmax = {}, ignores_shift = {};\n"
      "  static constexpr bool reads_max = {}, reads_query = {}, reads_key = {}, reads_rests = {};\n"
      "  static constexpr int head_values = {};\n"
      "{}{}{}}};\n",
      nodes.is_softmax, nodes.ignores_shift, nodes.reads_max, !kernel.sources(Level::query).empty(),
      !kernel.sources(Level::key).empty(), kernel.sources(Level::key).size() == 2,
      kernel.sources(Level::head).size(), printer.functions("rank", {{"ranked", nodes.ranked}}),
      printer.functions("weigh", {{"weight", nodes.weight}, {"summand", nodes.summand}}),
      printer.functions("finish", {{"factor", nodes.factor}}));
}

}  // namespace tacet::internal::formula
