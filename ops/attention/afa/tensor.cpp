// The op around the kernels of AFA's `tensor` form.
#include "engine/device.h"
#include "kernels/math/rows/afa_tensor.h"
#include "ops/attention/afa/forms.h"
#include "ops/checks.h"
#include "ops/dropout_mask.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// One run of the forward kernel, with all that its backward needs. q, k and v have the wide type, and their
/// real parts come first.
class TensorRun {
 public:
  TensorRun(const AttentionCall& call, const Tensor& q, const Tensor& k, const Tensor& v)
      : channels_(call.width / 2),
        settings_(robust_weight(call)),
        options_(call.options),
        q_(q),
        k_(k),
        v_(v),
        head_(filter_head_values(call, channels_)),
        mask_(call.masking.mask),
        documents_(call.masking.documents),
        time_(call.time),
        y_(Tensor::empty_like(q)),
        saved_(Tensor::empty_like(q)) {
    const Tensor by_lag = lag_rows();
    walk(q_, kernels::TensorForward{{arguments(by_lag)}});
  }

  Tensor recorded() const { return record(y_, {q_, k_, v_, head_}, *this); }

  Gradients operator()(const Tensor& upstream) const {
    const Tensor dy = with_packed_rows(upstream), by_lag = lag_rows();
    const Tensor halves = reshape(dy * y_, {y_.size(0), y_.size(1), y_.size(2), 2, -1});
    const Tensor delta = reshape(sum(halves, 3), y_.shape().with(3, channels_));
    const Tensor dq = Tensor::zeros_like(q_), dk = Tensor::zeros_like(k_), dv = Tensor::zeros_like(v_);
    const Tensor d_head = Tensor::zeros(q_.shape().with(3, head_.size(2)), q_.dtype(), q_.device());
    const auto run = [&](kernels::Owner owner, const Tensor& owners) {
      const kernels::ChannelGradients d{.dy = rows(dy),
                                        .dq = rows(dq),
                                        .dk = rows(dk),
                                        .dv = rows(dv),
                                        .delta = rows(delta),
                                        .d_head = rows(d_head),
                                        .owner = owner};
      walk(owners, kernels::TensorBackward{{arguments(by_lag)}, d});
    };
    if (q_.device() == Device::cpu && q_.size(0) * q_.size(1) >= threads()) {
      run(kernels::Owner::head, slice(q_, 2, 0, std::min<Index>(q_.size(2), 1)));
    } else {
      run(kernels::Owner::query, q_);
      run(kernels::Owner::key, k_);
    }
    return {dq, dk, dv, sum_to(d_head, head_.shape())};
  }

 private:
  /// One team for each row of `owners`.
  template <class Kernel>
  void walk(const Tensor& owners, const Kernel& kernel) const {
    kernels::Grid grid = grid_of(owners);
    grid.work *= q_.size(2) * k_.size(2) / std::max<Index>(grid.t, 1);
    launch(q_.device(), q_.dtype(), grid, kernel);
  }

  Tensor lag_rows() const {
    const Index width = kernels::AdaptiveFilter<float>::lag_values * channels_;
    Tensor by_lag =
        Tensor::empty({time_ ? k_.size(0) : 1, k_.size(1), k_.size(2), width}, k_.dtype(), k_.device());
    if (!time_) launch_rows(by_lag, kernels::TabulateLags{arguments(by_lag)});
    return by_lag;
  }

  kernels::ChannelCall arguments(const Tensor& by_lag) const {
    return {{.settings = settings_,
             .heads = q_.size(1),
             .queries = q_.size(2),
             .keys = k_.size(2),
             .width = k_.size(3),
             .causal = options_.causal,
             .window = options_.window,
             .q = rows(q_),
             .k = rows(k_),
             .v = rows(v_),
             .y = rows(y_),
             .saved = rows(saved_),
             .mask = rows(mask_),
             .documents = rows(documents_),
             .head_values = rows(head_),
             .time = rows(time_),
             .dropout = dropout_mask(options_.dropout, q_)},
            rows(by_lag),
            channels_};
  }

  Index channels_;
  kernels::Settings settings_;
  AttentionOptions options_;
  Tensor q_, k_, v_, head_, mask_, documents_, time_, y_, saved_;
};

/// Reads each row of x as a matrix with `columns` columns, and transposes it.
Tensor transpose_rows(const Tensor& x, Index columns) {
  const Tensor split = reshape(x, {x.size(0), x.size(1), x.size(2), -1, columns});
  return as_rows(reshape(transpose(split), x.shape()), wide(x.dtype()));
}

}  // namespace

Tensor tensor_estimate(const AttentionCall& call) {
  const TensorRun run(call, transpose_rows(call.q, 2), transpose_rows(call.k, 2), transpose_rows(call.v, 2));
  return transpose_rows(run.recorded(), call.width / 2);
}

}  // namespace tacet::internal
