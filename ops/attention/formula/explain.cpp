#include "ops/attention/formula/explain.h"

#include <algorithm>
#include <set>

#include "engine/check.h"
#include "ops/attention/formula/derive.h"
#include "ops/attention/formula/kernel.h"

namespace tacet::internal::formula {
namespace {

/// In the order of Level.
constexpr const char* how_often[] = {"once",         "for each head", "for each token", "for each query",
                                     "for each key", "for each lag",  "for each row",   "for each pair"};

/// Gives out names, each only once.
class Names {
 public:
  std::string take(std::string wanted) {
    while (!taken_.insert(wanted).second) wanted += '\'';
    return wanted;
  }
  std::string temporary() { return take(fmt::format("t{}", ++temporaries_)); }

 private:
  std::set<std::string> taken_;
  int temporaries_ = 0;
};

/// Writes the nodes of one graph as maths, with no more brackets than they need.
struct Notation {
  const Graph& graph;
  std::map<Id, std::string> names;

  std::string value(Id id, int lowest_precedence = 0) const {
    return names.contains(id) ? names.at(id) : definition(id, lowest_precedence);
  }

  std::string definition(Id id, int lowest_precedence = 0) const {
    constexpr int of_atom = 6;
    const Node& node = graph[id];
    const auto [x, y, z] = node.operands;
    const auto bracketed = [&](int precedence, const std::string& text) {
      return precedence < lowest_precedence ? "(" + text + ")" : text;
    };
    if (node.op == Op::number)
      return bracketed(node.number < 0 ? 4 : of_atom, fmt::format("{:g}", node.number));
    if (node.op == Op::lookup) return fmt::format("{}[{}]", value(x), value(y));
    if (node.op == Op::at_query || node.op == Op::at_key)
      return value(x, of_atom) + (node.op == Op::at_query ? "[i]" : "[j]");
    if (node.op == Op::reciprocal) return bracketed(3, "1 / " + value(x, 4));
    if (node.op == Op::chain && graph[y].op == Op::reciprocal)
      return bracketed(3, value(x, 3) + " / " + value(graph[y].operands[0], 4));

    const auto [op, name, operands, precedence, is_public] = spelling_of(node.op);
    if (op == Op::negate) return bracketed(precedence, "-" + value(x, 3));
    if (op == Op::power) return bracketed(precedence, value(x, of_atom) + "**" + value(y, of_atom));
    const bool is_product = op == Op::multiply || op == Op::chain;
    if (precedence > 0)
      return bracketed(precedence, fmt::format("{} {} {}", value(x, std::max(precedence, 2)), name,
                                               value(y, precedence + (is_product ? 0 : 1))));
    std::vector<std::string> arguments;
    arguments.reserve(operands);
    for (int n = 0; n < operands; ++n) arguments.push_back(value(node.operands[n]));
    return fmt::format("{}({})", name, listed(arguments));
  }

  /// Whether the node is as short as a name would be.
  bool is_short(Id id) const {
    const Node& node = graph[id];
    const bool is_indexed = node.op == Op::at_query || node.op == Op::at_key;
    return node.op == Op::number || node.op == Op::input || (is_indexed && names.contains(node.operands[0]));
  }
};

/// The nodes that more than one of `order` uses.
std::set<Id> shared_among(const Graph& graph, const std::vector<Id>& order) {
  std::set<Id> used;
  std::set<Id> shared;
  for (const Id id : order) {
    for (const Id operand : graph[id].operands) {
      if (operand != no_node && !used.insert(operand).second) shared.insert(operand);
    }
  }
  return shared;
}

class Explainer {
 public:
  explicit Explainer(const Formula& formula)
      : formula_(formula), kernel_(Kernel::interpreted(formula.graph, formula.weight)) {
    upstream_ = kernel_.new_input(Level::pair).id;
    gradients_ = derive(kernel_.graph, {{kernel_.images[formula.weight], upstream_}});
    for (const Kernel::Input& input : kernel_.inputs) roots_.push_back(gradients_[input.node]);
    for (const auto& [id, name] : formula.names) forward_.names[id] = names_.take(name);
  }

  Explanation run() {
    write_forward();
    write_backward();
    return written_;
  }

 private:
  /// A value gets a line if the user named it, or if it is used twice. So does whatever backward reads.
  void write_forward() {
    const std::vector<Id> order = formula_.graph.needed_by({formula_.weight});
    const std::set<Id> shared = shared_among(formula_.graph, order);
    std::set<Id> read_by_backward;
    for (const Id id : kernel_.graph.needed_by(roots_)) {
      if (id > upstream_)
        read_by_backward.insert(kernel_.graph[id].operands.begin(), kernel_.graph[id].operands.end());
    }
    for (const Kernel::Input& input : kernel_.inputs) read_by_backward.insert(input.node);
    read_by_backward.erase(no_node);

    if (!forward_.names.contains(formula_.weight)) weight_ = names_.take("w");
    for (const Id id : order) {
      if (forward_.is_short(id) && id != formula_.weight) continue;
      if (formula_.graph[id].op == Op::input) continue;
      if (id == formula_.weight) forward_.names.emplace(id, weight_);
      if (!forward_.names.contains(id) &&
          (shared.contains(id) || read_by_backward.contains(kernel_.images[id])))
        forward_.names[id] = names_.temporary();
      if (forward_.names.contains(id))
        written_.forward.push_back({forward_.names[id] + " = " + forward_.definition(id),
                                    how_often[static_cast<int>(formula_.graph[id].level)]});
    }
    if (formula_.graph[formula_.weight].op == Op::input) {
      weight_ = names_.take("w");
      written_.forward.push_back({weight_ + " = " + forward_.value(formula_.weight), ""});
    } else {
      weight_ = forward_.names.at(formula_.weight);
    }
    written_.forward.push_back({fmt::format("y = sum({} * v)", weight_), "the output"});
  }

  void write_backward() {
    backward_.names[upstream_] = names_.take("d" + weight_);
    written_.backward.push_back(
        {backward_.names[upstream_] + " = dy . v", "the weight's gradient, from the output's"});
    std::map<Id, std::string> wanted;  // names for gradients; an input's comes first, and is printed last
    for (Id id = 0; id < formula_.graph.size(); ++id) {
      const Id image = kernel_.images[id];
      if (image == no_node || !(forward_.names.contains(id) || forward_.is_short(id))) continue;
      backward_.names.emplace(image, forward_.value(id, 6));
      if (gradients_[image] != no_node) wanted.emplace(gradients_[image], "d" + forward_.value(id));
    }

    const std::vector<Id> order = kernel_.graph.needed_by(roots_);
    const std::set<Id> shared = shared_among(kernel_.graph, order);
    for (const Id id : order) {
      const Node& node = kernel_.graph[id];
      if (id <= upstream_ || backward_.is_short(id) || (node.op == Op::reciprocal && !wanted.contains(id)))
        continue;
      if (!wanted.contains(id) && !shared.contains(id)) continue;
      backward_.names[id] = wanted.contains(id) ? names_.take(wanted[id]) : names_.temporary();
      written_.backward.push_back(
          {backward_.names[id] + " = " + backward_.definition(id), remark_on(backward_.names[id])});
    }
    for (const Kernel::Input& input : kernel_.inputs) {
      const std::string name = "d" + forward_.value(input.source);
      const Id gradient = gradients_[input.node];
      if (gradient != no_node && backward_.value(gradient) != name)
        written_.backward.push_back({name + " = " + backward_.value(gradient), remark_on(name)});
    }
  }

  /// Where the gradient of a kernel's input goes next.
  std::string remark_on(const std::string& gradient) const {
    for (const Kernel::Input& input : kernel_.inputs) {
      if (gradient != "d" + forward_.value(input.source)) continue;
      if (input.level == Level::pair) return "on to dq and dk";
      if (input.level == Level::query) return "on to the tape";
      if (input.level == Level::lag) return "summed over the pairs of each lag; on to the tape";
      return "summed over the queries; on to the tape";
    }
    return "";
  }

  const Formula& formula_;
  Kernel kernel_;
  Id upstream_;  // the kernel's nodes after this one are derived
  std::vector<Id> gradients_, roots_;
  Names names_;
  Notation forward_{formula_.graph};
  Notation backward_{kernel_.graph};
  std::string weight_;
  Explanation written_;
};

}  // namespace

Explanation explain(const Formula& formula) { return Explainer(formula).run(); }

}  // namespace tacet::internal::formula
