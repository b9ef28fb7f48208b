// The steps of attention, in order. Each is made of ops, so the tape chains their gradients.
#include "ops/attention/attend.h"

#include <algorithm>
#include <vector>

#include "engine/context.h"
#include "ops/attention/core/bare_call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/check/attention_family.h"
#include "ops/view.h"

namespace tacet {

using internal::Part;

namespace {

Tensor row_masses(internal::AttentionCall call) {
  const NoRecording no_recording;
  call.options.dropout = {};
  call.options.trace = nullptr;
  if (call.options.cache != nullptr) call.options.cache = &call.options.cache->inner("masses");
  Tensor masses;
  if (call.base.masses) {
    masses = call.base.masses(call);
  } else {
    call.v = Tensor::full(call.v.shape().with(3, 1), 1, call.v.dtype(), call.v.device());
    masses = call.base.attend(call);
  }
  return reshape(cast(masses, wide(masses.dtype())), {masses.size(0), masses.size(1), masses.size(2)});
}

/// Every input gets a gradient all the same, of zeros.
Tensor result_of_empty_batch(const internal::AttentionCall& call) {
  const auto empty = [&](const Shape& shape, DType dtype) {
    return Tensor::empty(shape, dtype, call.q.device());
  };
  const DType real = wide(call.q.dtype());
  if (call.options.mass != nullptr) *call.options.mass = empty({0, call.heads(), call.queries()}, real);
  if (call.options.trace != nullptr)
    call.options.trace->weights = empty(call.q.shape().with(3, call.k.size(2)), real);
  std::vector<Tensor> inputs{call.q, call.k, call.v, call.presence};
  for (const auto& entry : call.learned) inputs.push_back(entry.second);
  return record(empty(call.q.shape().with(3, call.v.size(3)), call.q.dtype()), inputs,
                [inputs](const Tensor&) {
                  Gradients zeros;
                  for (const Tensor& x : inputs)
                    zeros.push_back(is_tracked(x) ? Tensor::zeros_like(x) : Tensor());
                  return zeros;
                });
}

/// The base, between the steps of the hand-written parts.
Tensor base_with_parts(internal::AttentionCall& call) {
  const AttentionOptions& options = call.options;
  if (call.q.dtype() == DType::bf16 && !options.plain &&
      !internal::backend(call.q.device()).multiplies_bf16())
    call.widen();
  for (const Part* part : call.parts) {
    if (part->before) part->before(call);  // such as `fir`, which smooths the keys
    call.pack_rows();
  }

  if (options.mass != nullptr) *options.mass = row_masses(call);
  Tensor y = call.base.attend(call);
  if (call.base.after) y = call.base.after(call, y);
  if (options.trace != nullptr) {
    options.trace->mixed = y;
    options.trace->own = call.own;
  }

  const auto has_after = [](const Part* part) { return static_cast<bool>(part->after); };
  if (std::count_if(call.parts.begin(), call.parts.end(), has_after) > 1)
    y = cast(y, wide(y.dtype()));  // so that they round only once
  for (auto part = call.parts.rbegin(); part != call.parts.rend(); ++part) {
    if (has_after(*part)) y = (*part)->after(call, y);  // such as `xsa`
  }
  return y;
}

/// The last of the formulas in the name, which runs the rest itself.
Tensor outermost_formula(internal::AttentionCall& call) {
  const Part* outermost = call.wrappers.back();
  call.wrappers.pop_back();
  return outermost->wraps(call);
}

}  // namespace

Tensor internal::run_steps(AttentionCall call) {
  if (call.is_empty()) return result_of_empty_batch(call);
  require_right_attention(call);
  return run_remaining_steps(std::move(call));
}

Tensor internal::run_remaining_steps(AttentionCall call) {
  const AttentionOptions& options = call.options;
  const DType dtype = call.q.dtype();
  const Tensor y = call.wrappers.empty() ? base_with_parts(call) : outermost_formula(call);
  if (options.trace != nullptr) {
    for (const std::string& name : call.variant.token_values())
      options.trace->token_values[name] = call.learned.at(name);
  }
  if (options.cache != nullptr) options.cache->length += call.queries();
  return cast(y, dtype);
}

Tensor internal::attend_in_model(const Variant& variant, const AttentionInputs& inputs,
                                 const AttentionOptions& options) {
  return run_steps(AttentionCall(variant, inputs, options));
}

Tensor attend(const Variant& variant, const AttentionInputs& inputs, const AttentionOptions& options) {
  return internal::attend_checked(variant, inputs, options, {});
}

}  // namespace tacet
