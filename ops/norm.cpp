#include "ops/norm.h"

#include "kernels/math/rows/norm.h"
#include "ops/checks.h"
#include "ops/dropout_mask.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {
namespace {

using internal::as_matrix;
using internal::rows;

/// d_gain and d_bias.      total, dy: [N, width],  stats: [N, 2]
Gradients norm_parameter_gradients(const Tensor& total, const Tensor& stats, const Tensor& dy,
                                   bool has_bias) {
  const Index count = dy.size(0), width = dy.size(1),
              groups = kernels::ceil_div(count, kernels::rows_per_sum);
  const Tensor d_gain = Tensor::empty({groups, width}, total.dtype(), total.device());
  const Tensor d_bias = has_bias ? Tensor::empty_like(d_gain) : Tensor();
  const kernels::Grid grid{1, 1, groups, kernels::ceil_div(width, kernels::columns_per_sum),
                           kernels::rows_per_sum * kernels::columns_per_sum};
  internal::launch(dy.device(), dy.dtype(), grid,
                   kernels::NormParameterSums{rows(total), rows(stats), rows(d_gain), rows(d_bias), rows(dy),
                                              count, width});
  return {sum_to(d_gain, {width}), has_bias ? sum_to(d_bias, {width}) : Tensor()};
}

}  // namespace

NormedSum add_norm(const Tensor& x, const Tensor& branch, const Dropout& how, const Tensor& gain,
                   const Tensor& bias, DType dtype) {
  internal::require_data("layer_norm", x);
  require(x.rank() > 0 && x.size(-1) > 0 && gain, "layer_norm: needs a gain, and a last axis in {}",
          x.shape());
  const Index width = x.size(-1);
  internal::require_beside("layer_norm", x, "branch", branch, x.shape());
  internal::require_beside("layer_norm", x, "gain", gain, {width});
  internal::require_beside("layer_norm", x, "bias", bias, {width});
  const Tensor in = contiguous(cast(x, wide(dtype))), added = contiguous(cast(branch, dtype));
  const Tensor scale = internal::as_rows(gain, wide(dtype)), shift = internal::as_rows(bias, wide(dtype));
  const Tensor total = branch ? Tensor::empty_like(in) : detach(in),
               y = Tensor::empty(x.shape(), dtype, x.device());
  const Tensor stats = Tensor::empty({x.count() / width, 2}, wide(dtype), x.device());
  const kernels::DropoutMask mask = internal::dropout_mask(how, x);
  internal::launch_rows(
      as_matrix(y),
      kernels::AddNorm{rows(as_matrix(in)), rows(as_matrix(total)), rows(scale), rows(shift), rows(stats),
                       rows(as_matrix(added)), rows(as_matrix(y)), mask, width, 1e-5});

  const bool has_branch = static_cast<bool>(branch), has_bias = static_cast<bool>(bias);
  const auto outputs = record_many({total, y}, {in, added, scale, shift}, [=](const Gradients& upstream) {
    const Tensor d_total = as_matrix(upstream[0]);
    const Tensor dy =
        as_matrix(upstream[1] ? upstream[1] : Tensor::zeros(total.shape(), dtype, total.device()));
    const Tensor dx = Tensor::empty_like(total);
    const bool apart = has_branch && (how.rate > 0 || dtype != dx.dtype());  // else d_branch is dx
    const Tensor d_branch = apart ? Tensor::empty(dx.shape(), dtype, dx.device()) : Tensor();
    internal::launch_rows(
        dy, kernels::AddNormBackward{rows(as_matrix(total)), rows(scale), rows(stats), rows(d_total),
                                     rows(as_matrix(dx)), rows(dy), rows(as_matrix(d_branch)), mask, width});
    const Gradients parameters = norm_parameter_gradients(as_matrix(total), stats, dy, has_bias);
    return Gradients{dx, apart ? d_branch : dx, parameters[0], parameters[1]};
  });
  return {outputs[0], outputs[1]};
}

Tensor layer_norm(const Tensor& x, const Tensor& gain, const Tensor& bias) {
  return add_norm(x, {}, {}, gain, bias, x.dtype()).normed;
}

}  // namespace tacet
