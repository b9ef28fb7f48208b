#include "ops/formula/weights/blame.h"

#include <algorithm>
#include <utility>

#include "engine/check.h"
#include "ops/attention/reference/attention.h"
#include "ops/elementwise.h"
#include "ops/formula/weights/on_tape.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::formula {
namespace {

thread_local Blame* active_blame = nullptr;

/// 1 at a NaN or an infinity.
Tensor is_not_finite(const Tensor& x) { return 1 - (abs(detach(x)) < HUGE_VAL); }
bool any_of(const Tensor& flags) { return sum(flags).item() > 0; }

/// Sequence b alone, off the caller's tape.
AttentionCall one_sequence(AttentionCall call, Index b) {
  const auto keep = [&](Tensor& x) {
    if (x) x = x.rank() == 4 && x.size(0) > 1 ? slice(detach(x), 0, b, 1) : detach(x);
  };
  for (Tensor* x : {&call.q, &call.k, &call.v, &call.masking.mask, &call.masking.score_bias,
                    &call.masking.documents, &call.masking.padding})
    keep(*x);
  for (auto& entry : call.learned) keep(entry.second);
  for (Tensor* x : {&call.q, &call.k}) *x = variable(*x);
  for (auto& entry : call.learned) {
    if (entry.second && is_float(entry.second.dtype())) entry.second = variable(entry.second);
  }
  return call;
}

/// From a weight that is not finite, follows the operands that are not either. None if that ends at an input.
Id origin_of_bad_weight(const Formula& formula, OnTape& values, const Tensor& seen) {
  const Graph& graph = formula.graph;
  Tensor pairs = seen * is_not_finite(values.weights());  // those that are followed
  for (Id id = formula.result;;) {
    const Node& node = graph[id];
    if (node.op == Op::input || node.op == Op::lookup) return no_node;
    if (reads_row(node.op) || node.op == Op::cumsum) pairs = seen;
    const auto bad_pairs = [&](Id operand) {
      const bool is_token = graph[operand].level == Level::token;
      return is_token ? is_not_finite(values[operand]) : pairs * is_not_finite(values[operand]);
    };
    const auto* bad = std::ranges::find_if(
        node.operands, [&](Id operand) { return operand != no_node && any_of(bad_pairs(operand)); });
    if (bad == node.operands.end()) return id;
    id = *bad;
  }
}

std::string examine_sequence(const Formula& formula, const AttentionCall& call) {
  const Tensor seen = seen_keys(call);
  OnTape values(formula, call, reference_scores(call), seen);
  Id origin = no_node;
  values.watch_gradients = [&](Id id, const Tensor& received, const Tensor& passed) {
    if (any_of(is_not_finite(passed) > is_not_finite(received))) origin = id;
  };
  const Tensor weights = values.weights();
  const char* fault = "makes a NaN or an infinity";
  if (any_of(is_not_finite(weights))) {
    origin = origin_of_bad_weight(formula, values, seen);
  } else {
    if (is_tracked(weights)) backward(sum(square(weights) + weights));
    const auto is_bad = [](const Tensor& x) {
      return is_tracked(x) && gradient(x) && any_of(is_not_finite(gradient(x)));
    };
    const auto holds_bad = [&](const auto& entry) { return is_bad(entry.second); };
    if (!is_bad(call.q) && !is_bad(call.k) && std::ranges::none_of(call.learned, holds_bad)) return "";
    fault = "has no finite gradient";
  }
  if (origin == no_node) return "";
  const Position position = formula.graph[origin].position;
  return fmt::format("{}, {}: {:.100}", formula.source.describe(position), fault,
                     formula.source.line(position.line));
}

}  // namespace

Blame::Blame() : outer_(std::exchange(active_blame, this)) {}
Blame::~Blame() { active_blame = outer_; }

bool Blame::is_active() { return active_blame != nullptr; }

void Blame::examine(const Formula& formula, const AttentionCall& call) {
  for (Index b = 0; active_blame != nullptr && active_blame->finding_.empty() && b < call.q.size(0); ++b)
    active_blame->finding_ = examine_sequence(formula, one_sequence(call, b));
}

std::string blame_for(const std::function<void()>& work) {
  const Blame blame;
  try {
    work();
  } catch (const Error&) {  // the search needs more memory than the work did; the caller has its own message
  }
  return blame.finding().empty() ? "" : "; " + blame.finding();
}

}  // namespace tacet::internal::formula
