// Internal: what the bare operator refuses, beyond the shapes that AttentionCall checks. The program, C++ and
// Python all come through here. Tacet's own models do not: they make their inputs themselves, and a check
// that reads values would make each training step wait for the GPU.
#pragma once

#include <functional>
#include <string>

#include "ops/attention/core/call.h"

namespace tacet::internal {

struct Caller {
  /// A layer in someone else's model. It has dealt with the options that belong to a model, and what the
  /// model computes is not searched for NaN.
  bool is_layer = false;
  /// The binary digits that the time stamps had before the caller widened them; 0 if it did not.
  int time_digits = 0;
};

/// `attend` is this with the default Caller.
Tensor attend_checked(const Variant& variant, const AttentionInputs& inputs, const AttentionOptions& options,
                      const Caller& caller);

/// How a message ends when `work`, a call on finite inputs, gave a result that is not finite. It names the
/// line of a formula, if one is at fault.
std::string cause_of_overflow(const std::function<void()>& work);

}  // namespace tacet::internal
