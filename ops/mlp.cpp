#include "ops/mlp.h"

#include "kernels/math/rules/gelu_units.h"
#include "ops/check/op_families.h"
#include "ops/checks.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// The weights' gradients are sums over all tokens, and a block of the GPU owns 64 of the few hundred units.
/// So the tokens are cut into equal parts, each with blocks and partial sums of its own.
Index parts_of_tokens(Index tokens) {
  Index parts = std::clamp<Index>(tokens / 128, 1, 32);
  while (tokens % parts != 0) --parts;
  return parts;
}

/// q: [parts, 1, tokens of a part, width];  k, v: [units, width];  unit_bias: [units, 1]
kernels::Attention mlp_call(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& unit_bias) {
  kernels::Settings settings;
  settings.option[kernels::units_have_bias] = unit_bias ? 1 : 0;
  return {.rule = kernels::mlp_rule,
          .settings = settings,
          .dtype = q.dtype(),
          .batch = q.size(0),
          .heads = 1,
          .key_heads = 1,
          .queries = q.size(2),
          .keys = k.size(0),
          .width = k.size(1),
          .value_width = k.size(1),
          .causal = false,
          .q = rows(q),
          .k = rows(k),
          .v = rows(v),
          .key_value = rows(unit_bias)};
}

}  // namespace

bool can_fuse_mlp(const Tensor& x) {
  return x.device() == Device::cuda && x.dtype() == DType::bf16 && x.size(-1) <= kernels::widest_fused_mlp &&
         backend(x.device()).multiplies_bf16();
}

Tensor fused_mlp(const Tensor& x, const Tensor& up, const Tensor& up_bias, const Tensor& down,
                 const Tensor& down_bias) {
  const Index width = x.size(-1);
  const Index units = up.size(0);
  require_right_mlp(x.device(), x.dtype(), width);
  const Tensor q = reshape(as_matrix(x), {parts_of_tokens(x.count() / width), 1, -1, width});
  const Tensor k = rounded_weight(up, x.dtype());
  const Tensor v = transpose(detach(down)).copy(x.dtype(), x.device());
  const Tensor unit_bias = up_bias ? reshape(detach(up_bias), {units, 1}) : Tensor();
  const Tensor y = Tensor::empty_like(q);
  kernels::Attention call = mlp_call(q, k, v, unit_bias);
  call.y = rows(y);
  call.output_bias = rows(down_bias);
  backend(x.device()).attend(call, scratch_on(x.device()));

  const auto closure = [=, shape = x.shape()](const Tensor& upstream) {
    const Index parts = q.size(0);
    const Tensor dy = reshape(as_matrix(upstream), q.shape());
    const Tensor dq = Tensor::empty_like(q);
    const Tensor dk = Tensor::empty({parts, 1, units, width}, q.dtype(), q.device());
    const Tensor dv = Tensor::empty_like(dk);
    const Tensor d_bias = up_bias ? Tensor::empty({parts, 1, units, 1}, DType::f32, q.device()) : Tensor();
    backend(q.device())
        .attend_backward(
            mlp_call(q, k, v, unit_bias),
            {.dy = rows(dy), .dq = rows(dq), .dk = rows(dk), .dv = rows(dv), .d_key_value = rows(d_bias)},
            scratch_on(q.device()));
    return Gradients{reshape(dq, shape), gradient_from_parts(up, dk), gradient_from_parts(up_bias, d_bias),
                     transpose(sum_to(dv, {units, width})), gradient_from_parts(down_bias, dy)};
  };
  return record(reshape(y, x.shape()), {x, up, up_bias, down, down_bias}, closure);
}

}  // namespace tacet::internal
