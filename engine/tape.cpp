#include "engine/tape.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engine/check.h"
#include "engine/map.h"
#include "engine/partial_sums.h"
#include "engine/storage.h"

namespace tacet {
namespace internal {
namespace {

thread_local bool recording = true;

}  // namespace

/// Where the gradient of one output collects.
struct Slot {
  Shape shape;
  DType dtype;
  Tensor gradient;
  std::function<Tensor()> home;
  void* claimed = nullptr;  // the home's memory, once a closure has been given it
  Tensor rounded;           // a copy of the value in a narrower type
};

struct Edge {
  std::shared_ptr<Node> node;  // null for an input that is not tracked
  int output;
};

/// One recorded op, or one variable. Nodes point only to older nodes, so age is a topological order.
struct Node {
  Index birth = tick();
  bool is_variable = false;
  std::vector<Slot> outputs;
  std::vector<Edge> inputs;
  std::function<Gradients(const Gradients&)> closure;
};

/// The one place that sees a tensor's link to its node.
struct Tape {
  static Edge edge(const Tensor& x) { return {x.node_, x.output_}; }
  static Slot* slot(const Tensor& x) { return x.node_ ? &x.node_->outputs[x.output_] : nullptr; }

  static void attach(Tensor& x, const std::shared_ptr<Node>& node) {
    x.node_ = node;
    x.output_ = static_cast<int>(node->outputs.size());
    node->outputs.push_back({x.shape(), x.dtype()});
  }

  /// A closure wants a gradient as it is now, however lately its memory was written to.
  static Tensor as_gradient(Tensor x, bool is_gradient = true) {
    x.is_gradient_ = is_gradient;
    return x;
  }
};

namespace {

/// Deleting a node releases its inputs' nodes, and so on. A queue keeps a long chain off the stack.
void delete_node(Node* node) {
  thread_local std::vector<Node*>* waiting = nullptr;
  if (waiting != nullptr) return waiting->push_back(node);
  std::vector<Node*> queue{node};
  for (waiting = &queue; !queue.empty();) {
    const Node* next = queue.back();
    queue.pop_back();
    delete next;
  }
  waiting = nullptr;
}

std::shared_ptr<Node> make_node() { return {new Node, delete_node}; }

void accumulate(Slot& slot, Tensor more) {
  require(more.shape() == slot.shape, "backward: a gradient of shape {} for a tensor of shape {}",
          more.shape(), slot.shape);
  more = more.dtype() == slot.dtype ? detach(more) : more.copy(slot.dtype, more.device());
  if (slot.gradient) {
    // Closures may hand one tensor to several inputs, so only a home is safe to overwrite.
    if (more.data() == slot.claimed) std::swap(more, slot.gradient);
    const Tensor total = slot.gradient.data() == slot.claimed ? slot.gradient : Tensor::empty_like(more);
    total.mark_written();
    map_into(total, kernels::Op::add, {slot.gradient}, {more});
    more = total;
  }
  slot.gradient = Tape::as_gradient(std::move(more));
}

/// Runs a node's closure, and lets go of everything that it saved.
Gradients run_closure(Node& node) {
  require(node.closure != nullptr, "backward: this part of the tape was used up by an earlier call");
  Gradients upstream;
  for (Slot& slot : node.outputs) {
    upstream.push_back(std::exchange(slot.gradient, {}));
    slot.home = nullptr;
  }
  const RunningClosure running(node.birth);
  Gradients found = std::exchange(node.closure, nullptr)(upstream);
  require(found.size() == node.inputs.size(), "backward: an op with {} inputs returned {} gradients",
          node.inputs.size(), found.size());
  return found;
}

/// The partial sums that the closures of one call of `backward` leave for its end.
class LateGradients {
 public:
  static inline thread_local LateGradients* current = nullptr;

  LateGradients() : outer_(std::exchange(current, this)) {}
  ~LateGradients() { current = outer_; }
  LateGradients(const LateGradients&) = delete;
  LateGradients& operator=(const LateGradients&) = delete;

  void add(const Tensor& variable, const Tensor& rows, double factor) {
    variables_.push_back(variable);
    sums_.push_back({rows, {}, factor});
  }

  void deliver() {
    for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i].out = gradient_like(variables_[i]);
    sum_together(sums_);
    for (std::size_t i = 0; i < sums_.size(); ++i) accumulate(*Tape::slot(variables_[i]), sums_[i].out);
  }

 private:
  LateGradients* outer_;
  std::vector<Tensor> variables_;
  std::vector<PartialSums> sums_;
};

}  // namespace

Recording::Recording() { recording = true; }

bool would_record(const std::vector<Tensor>& inputs) {
  return recording && std::any_of(inputs.begin(), inputs.end(), is_tracked);
}

void set_home(const Tensor& x, std::function<Tensor()> home) {
  if (Slot* slot = Tape::slot(x)) slot->home = std::move(home);
}

Tensor gradient_like(const Tensor& x) {
  Slot* slot = Tape::slot(x);
  if (slot == nullptr || !slot->home || slot->claimed != nullptr) return x ? Tensor::empty_like(x) : x;
  Tensor home = Tape::as_gradient(slot->home());
  home.mark_written();
  slot->claimed = home.data();
  return home;
}

Tensor gradient_at_home(const Tensor& x) {
  const Slot* slot = Tape::slot(x);
  if (slot == nullptr || !slot->gradient || slot->gradient.data() != slot->claimed) return {};
  slot->gradient.mark_written();
  return slot->gradient;
}

bool add_to_gradient_later(const Tensor& x, const Tensor& rows, double factor) {
  const std::shared_ptr<Node> node = Tape::edge(x).node;
  if (!node || !node->is_variable || LateGradients::current == nullptr) return false;
  LateGradients::current->add(x, rows, factor);
  return true;
}

Tensor rounded_weight(const Tensor& x, DType dtype) {
  const Slot* slot = Tape::slot(x);
  if (slot != nullptr && slot->rounded && slot->rounded.dtype() == dtype) return slot->rounded;
  return !x || x.dtype() == dtype ? detach(x) : x.copy(dtype, x.device());
}

Tensor standing_rounded_weight(const Tensor& x) {
  const Slot* slot = Tape::slot(x);
  return slot != nullptr ? slot->rounded : Tensor();
}

void set_rounded_weight(const Tensor& x, Tensor rounded) {
  if (Slot* slot = Tape::slot(x)) slot->rounded = std::move(rounded);
}

}  // namespace internal

using internal::Tape;

Tensor variable(const Tensor& x) {
  require(x && is_float(x.dtype()), "variable: only a floating-point tensor has a gradient");
  const auto node = internal::make_node();
  node->is_variable = true;
  Tensor made = x;
  Tape::attach(made, node);
  return made;
}

Tensor detach(const Tensor& x) { return is_tracked(x) ? x.strided(x.shape(), x.strides()) : x; }

bool is_tracked(const Tensor& x) { return Tape::slot(x) != nullptr; }

std::vector<Tensor> record_many(std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                                std::function<Gradients(const Gradients&)> closure) {
  for (Tensor& output : outputs) output = detach(output);
  if (!internal::would_record(inputs)) return outputs;
  const auto node = internal::make_node();
  node->closure = std::move(closure);
  for (const Tensor& input : inputs) node->inputs.push_back(Tape::edge(input));
  for (Tensor& output : outputs) Tape::attach(output, node);
  return outputs;
}

Tensor record(const Tensor& output, const std::vector<Tensor>& inputs,
              std::function<Gradients(const Tensor&)> closure) {
  return record_many({output}, inputs,
                     [one = std::move(closure)](const Gradients& upstream) { return one(upstream[0]); })[0];
}

void backward(const Tensor& result, const Tensor& upstream) {
  require(is_tracked(result), "backward: the result depends on no variable, or recording was off");
  require(upstream || result.count() == 1, "backward: a result of shape {} needs an upstream gradient",
          result.shape());
  const NoRecording quiet;
  internal::LateGradients late;
  std::map<Index, std::shared_ptr<internal::Node>> reached;  // by birth
  const auto send = [&](const internal::Edge& edge, Tensor found) {
    if (!edge.node || !found) return;
    internal::accumulate(edge.node->outputs[edge.output], std::move(found));
    if (!edge.node->is_variable) reached.emplace(edge.node->birth, edge.node);
  };
  send(Tape::edge(result),
       upstream ? upstream : Tensor::full(result.shape(), 1, result.dtype(), result.device()));
  // The youngest node's users are all younger still, and so have run: its gradient is complete.
  while (!reached.empty()) {
    const auto node = std::move(reached.extract(std::prev(reached.end())).mapped());
    Gradients found = internal::run_closure(*node);
    for (std::size_t i = 0; i < found.size(); ++i) send(node->inputs[i], std::move(found[i]));
    node->inputs.clear();
  }
  late.deliver();
}

Tensor gradient(const Tensor& variable) {
  return is_tracked(variable) ? Tape::as_gradient(Tape::slot(variable)->gradient, false) : Tensor();
}

void clear_gradient(const Tensor& variable) {
  if (internal::Slot* slot = Tape::slot(variable)) {
    slot->gradient = {};
    slot->claimed = nullptr;
  }
}

NoRecording::NoRecording() : was_recording_(std::exchange(internal::recording, false)) {}
NoRecording::~NoRecording() { internal::recording = was_recording_; }

}  // namespace tacet
