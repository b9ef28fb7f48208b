// Reverse-mode differentiation. An op computes its result, then calls `record` with a closure that turns
// the result's gradient into its inputs' gradients. `backward` calls those closures, newest first.
#pragma once

#include <functional>
#include <vector>

#include "engine/tensor.h"

namespace tacet {

/// One for each input, in order. An undefined tensor means "no gradient".
using Gradients = std::vector<Tensor>;

/// A handle to the same memory whose gradient `backward` will compute.
Tensor variable(const Tensor& x);
/// A handle to the same memory that the tape does not follow.
Tensor detach(const Tensor& x);
/// Whether a gradient can flow into x.
bool is_tracked(const Tensor& x);

/// Returns `output`, now on the tape if any input is. The closure runs with recording off; whatever it
/// captured is freed as soon as it has run.
Tensor record(const Tensor& output, const std::vector<Tensor>& inputs,
              std::function<Gradients(const Tensor&)> closure);

/// The same for several outputs. One that nothing used has an undefined gradient.
std::vector<Tensor> record_many(std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                                std::function<Gradients(const Gradients&)> closure);

/// Adds to the gradient of every variable that `result` depends on, and uses up the tape between them.
/// `upstream` is the gradient of `result`; it may be left out if that is one number.
/// Throws if a tensor whose values it needs was written to after the op that used it.
void backward(const Tensor& result, const Tensor& upstream = {});

/// What `backward` has added up for a variable; undefined if nothing reached it.
Tensor gradient(const Tensor& variable);
void clear_gradient(const Tensor& variable);

/// Turns recording off in this thread for as long as it lives.
class NoRecording {
 public:
  NoRecording();
  ~NoRecording();
  NoRecording(const NoRecording&) = delete;
  NoRecording& operator=(const NoRecording&) = delete;

 private:
  bool was_recording_;
};

namespace internal {

/// Turns recording on in this thread for as long as it lives, even within a NoRecording.
class Recording : NoRecording {
 public:
  Recording();
};

/// Whether an op on these inputs would be recorded.
bool would_record(const std::vector<Tensor>& inputs);

/// A gradient is often wanted in a certain place: a parameter's in the optimiser's flat buffer, those of
/// q, k and v side by side. `set_home` names that place, and `gradient_like` gives it to the first closure
/// that asks, which saves a copy. Later ones get fresh memory.
void set_home(const Tensor& x, std::function<Tensor()> home);
Tensor gradient_like(const Tensor& x);
/// x's home, if its gradient so far lies there; a closure may then add to that, and return none of its own.
Tensor gradient_at_home(const Tensor& x);

/// For a closure: `factor` times the sum of these rows is to be added to a variable's gradient, at the end of
/// `backward`; see engine/partial_sums.h. Returns false, and does nothing, if x is no variable.
bool add_to_gradient_later(const Tensor& x, const Tensor& rows, double factor);

/// A weight in the type of a product, off the tape: the copy that `set_rounded_weight` left, or else a new
/// one.
Tensor rounded_weight(const Tensor& x, DType dtype);
void set_rounded_weight(const Tensor& x, Tensor rounded);
/// That copy, if there is one.
Tensor standing_rounded_weight(const Tensor& x);

}  // namespace internal
}  // namespace tacet
