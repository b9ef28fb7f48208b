// The steps of attention, in order. Each is made of ops, so the tape chains their gradients.
#include "ops/attention/attend.h"

#include <algorithm>

#include "ops/attention/core/catalogue.h"
#include "ops/view.h"

namespace tacet {

using internal::Part;

namespace {

Tensor row_masses(internal::AttentionCall call) {
  const NoRecording no_recording;
  call.options.dropout = {};
  call.options.trace = nullptr;
  if (call.options.cache != nullptr) call.options.cache = &call.options.cache->for_masses();
  Tensor masses;
  if (call.base.masses) {
    masses = call.base.masses(call);
  } else {
    call.v = Tensor::full(call.v.shape().with(3, 1), 1, call.v.dtype(), call.v.device());
    masses = call.base.attend(call);
  }
  return reshape(cast(masses, wide(masses.dtype())), {masses.size(0), masses.size(1), masses.size(2)});
}

}  // namespace

Tensor attend(const Variant& variant, const AttentionInputs& inputs, const AttentionOptions& options) {
  internal::AttentionCall call(variant, inputs, options);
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
    for (const std::string& name : variant.token_values())
      options.trace->token_values[name] = call.learned.at(name);
  }

  const auto has_after = [](const Part* part) { return static_cast<bool>(part->after); };
  if (std::count_if(call.parts.begin(), call.parts.end(), has_after) > 1)
    y = cast(y, wide(y.dtype()));  // so that they round only once
  for (auto part = call.parts.rbegin(); part != call.parts.rend(); ++part) {
    if (has_after(*part)) y = (*part)->after(call, y);  // such as `xsa`
  }

  if (options.cache != nullptr) options.cache->length += call.queries();
  return cast(y, inputs.q.dtype());
}

}  // namespace tacet
