#include "ops/formula/weights/programs.h"

#include "kernels/attention.h"
#include "ops/formula/language/derive.h"

namespace tacet::internal::formula {
namespace {

/// The kernel's graph as the interpreter runs it: from the products, to results that are zero at hidden
/// pairs.
class Lowered {
 public:
  Lowered(const Formula& formula, Kernel kernel, const Scoring& scoring) {
    const Id weight = kernel.images[formula.result];
    const Id upstream = kernel.new_input(Level::pair).id;
    const std::vector<Id> gradients = derive(kernel.graph, {{weight, upstream}});

    std::map<Id, Expr> stand_ins{{upstream, upstream_}};
    std::map<int, Id> gradient_of_builtin{{score, no_node}, {product, no_node}};
    for (const Kernel::Input& input : kernel.inputs) {
      stand_ins[input.node] = input.level == Level::pair
                                  ? builtin(formula.graph[input.source].input(), scoring)
                                  : add_input(input.level);
      if (input.level == Level::pair)
        gradient_of_builtin[formula.graph[input.source].input()] = gradients[input.node];
    }
    Rewriter lowered(kernel.graph, graph_, [&](Id id, Rewriter& again) {
      return stand_ins.contains(id) ? stand_ins.at(id) : spelt_out(kernel.graph[id], again);
    });
    const auto or_zero = [&](Id id) { return id != no_node ? lowered(id) : graph_.number(0); };

    weight_ = if_seen(lowered(weight));
    const Expr d_biased = or_zero(gradient_of_builtin[score]) * graph_.number(scoring.scale);
    d_product_ = if_seen(d_biased + or_zero(gradient_of_builtin[product]));
    if (scoring.has_bias) d_biased_ = if_seen(d_biased);
    if (scoring.has_shift) d_shift_ = -call(Op::sum, d_biased);
    for (const Kernel::Input& input : kernel.inputs) {
      const Id gradient = gradients[input.node];
      if (input.level <= Level::query) d_query_.push_back(or_zero(gradient));
      if (input.level == Level::key)
        d_key_.push_back(gradient != no_node ? if_seen(lowered(gradient)) : Expr());
      if (input.level == Level::lag)
        d_lag_.push_back(gradient != no_node ? if_seen(lowered(gradient)) : Expr());
    }
  }

  Program program(bool is_backward) const {
    std::vector<Id> results{weight_.id};
    for (const std::vector<Expr>& group : {{d_product_, d_biased_, d_shift_}, d_query_, d_key_, d_lag_}) {
      for (const Expr gradient : group) {
        if (is_backward && gradient) results.push_back(gradient.id);
      }
    }
    Program made;
    const std::vector<Place> places = schedule(graph_, seen_.id, given_, results, made);
    const auto place = [&](Expr x) { return x ? places[x.id] : Place(); };
    made.product = place(product_);
    made.score_bias = place(bias_);
    made.upstream = place(upstream_);
    made.shift = place(shift_);
    made.weight = place(weight_);
    made.d_product = place(d_product_);
    made.d_biased = place(d_biased_);
    made.d_shift = place(d_shift_);
    for (const Expr x : query_) made.query_values.push_back(place(x));
    for (const Expr x : d_query_) made.d_query_values.push_back(place(x));
    for (const Expr x : d_key_) made.d_key_values.push_back(place(x));
    for (const Expr x : d_lag_) made.d_lag_values.push_back(place(x));
    return made;
  }

 private:
  Expr new_input(Level level) { return graph_.input(graph_.size(), level); }
  Expr if_seen(Expr x) { return call(Op::where, seen_, x, graph_.number(0)); }

  Expr builtin(int which, const Scoring& scoring) {
    if (which == product) return product_;
    Expr shifted = product_;
    if (scoring.has_bias)
      shifted = shifted + call(Op::maximum, graph_.number(kernels::lowest_bias), bias_) *
                              graph_.number(1 / scoring.scale);
    if (scoring.has_shift) shifted = shifted - shift_;
    return shifted * graph_.number(scoring.scale);
  }

  Expr add_input(Level level) {
    if (level <= Level::query) return query_.emplace_back(new_input(Level::query));
    const Expr input = new_input(Level::pair);
    given_[input.id] = level == Level::key ? Place{Place::key, keys_++} : Place{Place::lag, lags_++};
    return input;
  }

  Graph graph_;
  const Expr seen_ = new_input(Level::pair);
  const Expr product_ = new_input(Level::pair);
  const Expr bias_ = new_input(Level::pair);
  const Expr upstream_ = new_input(Level::pair);
  const Expr shift_ = new_input(Level::query);
  std::vector<Expr> query_;
  std::map<Id, Place> given_;
  std::uint16_t keys_ = 0, lags_ = 0;

  Expr weight_, d_product_, d_biased_, d_shift_;
  std::vector<Expr> d_query_, d_key_, d_lag_;
};

}  // namespace

Programs::Programs(const Formula& formula, const Scoring& scoring) {
  const Kernel kernel = Kernel::interpreted(formula.graph, formula.result);
  query_values = kernel.sources(Level::head, Level::query);
  key_values = kernel.sources(Level::key);
  lag_values = kernel.sources(Level::lag);
  const Lowered lowered(formula, kernel, scoring);
  forward = lowered.program(false);
  backward = lowered.program(true);
}

}  // namespace tacet::internal::formula
