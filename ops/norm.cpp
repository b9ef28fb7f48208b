#include "ops/norm.h"

#include "kernels/math/rows/head_norm.h"
#include "kernels/math/rows/norm.h"
#include "ops/checks.h"
#include "ops/dropout_mask.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {
namespace {

using internal::as_matrix;
using internal::rows;

/// How many rows a team of the backward kernel takes. A GPU needs many teams; more rows leave less to be
/// summed.
Index rows_in_norm_group(Device device) { return device == Device::cpu ? 32 : 8; }

}  // namespace

NormedSum add_norm(const Tensor& x, const Tensor& branch, const Dropout& how, const Tensor& gain,
                   const Tensor& bias, DType dtype, double epsilon, Norm kind) {
  const char* op = kind == Norm::layer ? "layer_norm" : "rms_norm";
  internal::require_data(op, x);
  require(epsilon > 0, "{}: epsilon must be above 0, not {}", op, epsilon);
  require(x.rank() > 0 && x.size(-1) > 0 && gain, "{}: needs a gain, and a last axis in {}", op, x.shape());
  const Index width = x.size(-1);
  internal::require_beside(op, x, "branch", branch, x.shape());
  internal::require_beside(op, x, "gain", gain, {width});
  internal::require_beside(op, x, "bias", bias, {width});
  const Tensor in = contiguous(cast(x, wide(dtype))), added = contiguous(cast(branch, dtype));
  const Tensor scale = internal::as_rows(gain, wide(dtype)), shift = internal::as_rows(bias, wide(dtype));
  const Tensor total = branch ? Tensor::empty_like(in) : detach(in);
  const Tensor y = Tensor::empty(x.shape(), dtype, x.device());
  const Tensor stats = Tensor::empty({x.count() / width, 2}, wide(dtype), x.device());
  const kernels::DropoutMask mask = internal::dropout_mask(how, x);
  internal::launch_rows(as_matrix(y), kernels::AddNorm{.x = rows(as_matrix(in)),
                                                       .sum = rows(as_matrix(total)),
                                                       .gain = rows(scale),
                                                       .bias = rows(shift),
                                                       .stats = rows(stats),
                                                       .branch = rows(as_matrix(added)),
                                                       .y = rows(as_matrix(y)),
                                                       .mask = mask,
                                                       .width = width,
                                                       .epsilon = epsilon,
                                                       .centres = kind == Norm::layer});

  const bool has_branch = static_cast<bool>(branch);
  const auto outputs = record_many({total, y}, {in, added, scale, shift}, [=](const Gradients& upstream) {
    const Tensor d_total = as_matrix(upstream[0]);
    const Tensor dy =
        as_matrix(upstream[1] ? upstream[1] : Tensor::zeros(total.shape(), dtype, total.device()));
    const Tensor dx = Tensor::empty_like(total);
    const bool apart = has_branch && (how.rate > 0 || dtype != dx.dtype());  // else d_branch is dx
    const Tensor d_branch = apart ? Tensor::empty(dx.shape(), dtype, dx.device()) : Tensor();
    const Index group_rows = rows_in_norm_group(dx.device());
    const Index groups = kernels::ceil_div(dy.size(0), group_rows);
    const Tensor d_gain = Tensor::empty({groups, width}, dx.dtype(), dx.device());
    const Tensor d_bias = shift ? Tensor::empty_like(d_gain) : Tensor();
    internal::launch(dy.device(), dtype, {1, 1, groups, 1, group_rows * width},
                     kernels::AddNormBackward{.sum = rows(as_matrix(total)),
                                              .gain = rows(scale),
                                              .stats = rows(stats),
                                              .d_sum = rows(d_total),
                                              .dx = rows(as_matrix(dx)),
                                              .dy = rows(dy),
                                              .d_branch = rows(as_matrix(d_branch)),
                                              .d_gain = rows(d_gain),
                                              .d_bias = rows(d_bias),
                                              .mask = mask,
                                              .rows = dy.size(0),
                                              .group_rows = group_rows,
                                              .width = width,
                                              .centres = kind == Norm::layer});
    return Gradients{dx, apart ? d_branch : dx, internal::gradient_from_parts(scale, d_gain),
                     internal::gradient_from_parts(shift, d_bias)};
  });
  return {outputs[0], outputs[1]};
}

Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias, double epsilon) {
  return add_norm(x, {}, {}, gain, bias, x.dtype(), epsilon).normed;
}

Tensor rms_norm(const Tensor& x, const Tensor& gain, double epsilon) {
  return add_norm(x, {}, {}, gain, {}, x.dtype(), epsilon, Norm::rms).normed;
}

Tensor internal::head_norm(const Tensor& x, const Tensor& gain, double epsilon) {
  const Index width = x.size(3);
  const Tensor in = as_rows(x, x.dtype());
  const Tensor scale = as_rows(gain, wide(x.dtype()));
  const Tensor y = empty_heads(x.shape(), x);
  launch_rows(in, kernels::HeadNorm{rows(in), rows(y), rows(scale), width, epsilon});

  return record(y, {in, scale}, [=](const Tensor& upstream) {
    const Tensor dy = with_packed_rows(upstream);
    const Tensor dx = gradient_like(in);
    const Index group_tokens = rows_in_norm_group(in.device());
    const Index groups = kernels::ceil_div(in.size(2), group_tokens);
    const Tensor d_gain = Tensor::empty(in.shape().with(2, groups), scale.dtype(), in.device());
    launch(in.device(), in.dtype(), {in.size(0), in.size(1), groups, 1, group_tokens * width},
           kernels::HeadNormBackward{.x = rows(in),
                                     .dy = rows(dy),
                                     .dx = rows(dx),
                                     .gain = rows(scale),
                                     .d_gain = rows(d_gain),
                                     .tokens = in.size(2),
                                     .group_tokens = group_tokens,
                                     .width = width,
                                     .epsilon = epsilon});
    return Gradients{dx, gradient_from_parts(scale, d_gain)};
  });
}

}  // namespace tacet
