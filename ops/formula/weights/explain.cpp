#include "ops/formula/weights/explain.h"

#include <algorithm>
#include <set>

#include "engine/check.h"
#include "ops/formula/language/derive.h"
#include "ops/formula/language/notation.h"
#include "ops/formula/weights/kernel.h"

namespace tacet::internal::formula {
namespace {

/// In the order of Level.
constexpr const char* how_often[] = {"once",         "for each head", "for each token", "for each query",
                                     "for each key", "for each lag",  "for each row",   "for each pair"};

/// Some nodes' gradients, as further nodes of a graph.
struct Derived {
  Graph graph;
  Id first;  // of the nodes that `derive` added
  std::vector<Id> gradients;
  std::vector<Id> results;  // the gradients that are to be shown

  /// The earlier nodes that those read.
  std::set<Id> values_read() const {
    std::set<Id> read;
    for (const Id id : graph.needed_by(results)) {
      if (id >= first) read.insert(graph[id].operands.begin(), graph[id].operands.end());
    }
    read.erase(no_node);
    return read;
  }
};

class Explainer {
 public:
  explicit Explainer(const Formula& formula)
      : formula_(formula), kernel_(Kernel::interpreted(formula.graph, formula.result)) {
    derive_kernel();
    derive_rest();
    for (const char* own : {"y", "v", "dy"}) names_.take(own);
    for (const auto& [id, name] : formula.names) {
      const bool is_mistakable = name == "ds" || name == "ddot";
      if (formula.graph[id].op != Op::number)
        forward_.names[id] = names_.take(is_mistakable ? name + '\'' : name);
    }
  }

  Explanation run() {
    write_forward();
    write_kernel_backward();
    write_rest_backward();
    return written_;
  }

 private:
  void derive_kernel() {
    upstream_ = kernel_.new_input(Level::pair).id;
    in_kernel_ = {kernel_.graph, kernel_.graph.size()};
    in_kernel_.gradients = derive(in_kernel_.graph, {{kernel_.images[formula_.result], upstream_}});
    for (const Kernel::Input& input : kernel_.inputs)
      in_kernel_.results.push_back(in_kernel_.gradients[input.node]);
  }

  /// From the kernel's inputs back to the formula's own. In a call that is the tape's work.
  void derive_rest() {
    on_tape_.graph = formula_.graph;
    for (const Kernel::Input& input : kernel_.inputs) {
      if (input.level != Level::pair && in_kernel_.gradients[input.node] != no_node)
        seeds_[input.source] = on_tape_.graph.input(-1 - input.source, Level::constant).id;
    }
    on_tape_.first = on_tape_.graph.size();
    on_tape_.gradients = derive(on_tape_.graph, seeds_);
    for (Id id = 0; id < formula_.graph.size(); ++id) {
      if (formula_.graph[id].op == Op::input) on_tape_.results.push_back(on_tape_.gradients[id]);
    }
  }

  /// A value gets a line if the user named it, or if it is used twice. So does whatever backward reads.
  void write_forward() {
    const std::vector<Id> order = formula_.graph.needed_by({formula_.result});
    std::set<Id> needs_name = shared_among(formula_.graph, order);
    needs_name.merge(on_tape_.values_read());
    const std::set<Id> read_in_kernel = in_kernel_.values_read();
    for (const Id id : order) {
      if (read_in_kernel.contains(kernel_.images[id])) needs_name.insert(id);
    }
    for (const Kernel::Input& input : kernel_.inputs) needs_name.insert(input.source);

    // A weight that the kernel is simply handed gets a line of its own, since its gradient has two meanings.
    const Node& weight = formula_.graph[formula_.result];
    const bool is_computed = weight.level >= Level::row && weight.op != Op::input;
    if (is_computed && !forward_.names.contains(formula_.result))
      forward_.names[formula_.result] = names_.take("w");
    for (const Id id : order) {
      if (forward_.is_short(id) && !(forward_.names.contains(id) && formula_.graph[id].op != Op::input))
        continue;
      if (!forward_.names.contains(id) && needs_name.contains(id)) forward_.names[id] = names_.temporary();
      if (forward_.names.contains(id))
        written_.forward.push_back({forward_.names[id] + " = " + forward_.definition(id),
                                    how_often[static_cast<int>(formula_.graph[id].level)]});
    }
    weight_ = is_computed ? forward_.names.at(formula_.result) : names_.take("w");
    if (!is_computed)
      written_.forward.push_back({weight_ + " = " + forward_.value(formula_.result), "for each pair"});
    written_.forward.push_back({fmt::format("y = sum({} * v)", weight_), "the output"});
  }

  void write_kernel_backward() {
    Notation notation{in_kernel_.graph, {{upstream_, names_.take("d" + weight_)}}};
    written_.backward.push_back(
        {notation.names[upstream_] + " = dy . v", "the weight's gradient, from the output's"});
    std::map<Id, Step> wanted;
    for (Id id = 0; id < formula_.graph.size(); ++id) {
      const Id image = kernel_.images[id];
      if (image == no_node || !(forward_.names.contains(id) || forward_.is_short(id))) continue;
      notation.names.emplace(image, forward_.value(id, 6));
      if (in_kernel_.gradients[image] != no_node && !is_summed_later(id))
        wanted.emplace(in_kernel_.gradients[image], Step{"d" + forward_.value(id), remark_on(id)});
    }
    write_steps(in_kernel_, notation, wanted);
    for (const Kernel::Input& input : kernel_.inputs)
      write_result(input.source, in_kernel_.gradients[input.node], notation, remark_on(input.source));
  }

  void write_rest_backward() {
    Notation notation{on_tape_.graph, forward_.names};
    for (const auto& [source, seed] : seeds_) notation.names[seed] = "d" + forward_.value(source);
    write_steps(on_tape_, notation, {});
    for (Id id = 0; id < formula_.graph.size(); ++id) {
      if (formula_.graph[id].op == Op::input)
        write_result(id, on_tape_.gradients[id], notation,
                     "by ordinary ops, summed over all that used the value");
    }
  }

  /// A line for each derived node that is used twice, or for which a name and a remark are `wanted`.
  void write_steps(const Derived& derived, Notation& notation, std::map<Id, Step> wanted) {
    const std::vector<Id> order = derived.graph.needed_by(derived.results);
    const std::set<Id> shared = shared_among(derived.graph, order);
    for (const Id id : order) {
      const bool is_worth_naming = shared.contains(id) && derived.graph[id].op != Op::reciprocal;
      if (id < derived.first || notation.is_short(id) || !(wanted.contains(id) || is_worth_naming)) continue;
      notation.names[id] = wanted.contains(id) ? names_.take(wanted[id].statement) : names_.temporary();
      written_.backward.push_back({notation.names[id] + " = " + notation.definition(id), wanted[id].remark});
    }
  }

  /// Unless it has its line already.
  void write_result(Id source, Id gradient, const Notation& notation, const std::string& remark) {
    if (gradient == no_node) return;
    const std::string name = "d" + forward_.value(source);
    if (notation.value(gradient) != name)
      written_.backward.push_back({name + " = " + notation.value(gradient), remark});
  }

  bool is_summed_later(Id source) const {
    const Level level = formula_.graph[source].level;
    return level < Level::row && level != Level::query;
  }
  std::string remark_on(Id source) const {
    const Node& node = formula_.graph[source];
    if (node.level == Level::pair) return node.op == Op::input ? "on to dq and dk" : "";
    if (node.level == Level::lag) return "summed over the pairs of each lag";
    return is_summed_later(source) ? "summed over the queries" : "";
  }

  const Formula& formula_;
  Kernel kernel_;
  Id upstream_ = no_node;
  Derived in_kernel_, on_tape_;
  std::map<Id, Id> seeds_;  // of `on_tape_`
  Names names_;
  Notation forward_{formula_.graph};
  std::string weight_;
  Explanation written_;
};

}  // namespace

Explanation explain(const Formula& formula) { return Explainer(formula).run(); }

}  // namespace tacet::internal::formula
