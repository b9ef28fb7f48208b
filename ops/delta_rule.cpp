#include "ops/delta_rule.h"

#include "kernels/math/rows/delta_scan.h"
#include "ops/check/op_families.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {
namespace {

using internal::rows;

Shape shape_of_state(const DeltaRuleInputs& in) {
  return {in.q.size(0), in.q.size(1), in.q.size(3), in.z.size(3)};
}

/// The inputs as a kernel's rows, in the wide type.
DeltaRuleInputs checked_for_delta_rule(DeltaRuleInputs in) {
  const char* op = "delta_rule";
  require(in.q && in.k && in.z, "delta_rule: needs q, k and z");
  internal::require_data(op, in.q);
  const auto is_sound = [](const Tensor& x) { return x.rank() == 4 && x.shape().with(0, 1).count() > 0; };
  require(is_sound(in.q) && is_sound(in.z),
          "delta_rule: q {} and z {} must each be [B, H, T, D], with no size 0 but B", in.q.shape(),
          in.z.shape());
  const Shape keys = in.q.shape();
  const bool is_one_number = in.fade && in.fade.rank() == 4 && in.fade.size(3) == 1;
  internal::require_beside(op, in.q, "k", in.k, keys);
  internal::require_beside(op, in.q, "z", in.z, keys.with(3, in.z.size(3)));
  internal::require_beside(op, in.q, "e", in.e, keys);
  internal::require_beside(op, in.q, "fade", in.fade, is_one_number ? keys.with(3, 1) : keys);
  internal::require_beside(op, in.q, "state", in.state, shape_of_state(in));
  const DType real = wide(in.q.dtype());
  for (Tensor* x : {&in.q, &in.k, &in.z, &in.e, &in.fade, &in.state}) *x = internal::as_rows(*x, real);
  return in;
}

/// One call, with what its backward pass needs.
class DeltaRun {
 public:
  explicit DeltaRun(DeltaRuleInputs inputs) : in_(std::move(inputs)) {}

  DeltaRuleResult forward() {
    const std::vector<Tensor> inputs{in_.q, in_.k, in_.z, in_.e, in_.fade, in_.state};
    if (internal::would_record(inputs)) {
      u_ = in_.e ? Tensor::empty_like(in_.z) : in_.z;
      const Index spans = kernels::ceil_div(in_.q.size(2), kernels::delta_span);
      saved_ = Tensor::empty({batch_, heads_, spans, in_.q.size(3) * in_.z.size(3)}, dtype_, device_);
    }
    const Tensor y = internal::empty_heads(in_.z.shape(), in_.q);
    const Tensor state = copy_or_zeros(in_.state);
    kernels::DeltaRule rule = arguments();
    rule.y = rows(y);
    rule.state = rows(state);
    if (!in_chunks(rule, nullptr)) scan(kernels::DeltaScan{rule}, 1);
    const std::vector<Tensor> outputs = record_many({y, state}, inputs, *this);
    return {outputs[0], outputs[1]};
  }

  Gradients operator()(const Gradients& upstream) const {
    const Tensor dy = upstream[0] ? internal::with_packed_rows(upstream[0]) : Tensor::zeros_like(in_.z);
    const Tensor d_state = copy_or_zeros(upstream[1]);
    const Tensor dq = internal::gradient_like(in_.q);
    const Tensor dk = internal::gradient_like(in_.k);
    const Tensor dz = internal::gradient_like(in_.z);
    const Tensor de = internal::gradient_like(in_.e);
    const Tensor d_fade = is_tracked(in_.fade) ? Tensor::empty_like(in_.q) : Tensor();
    const kernels::DeltaRule rule = arguments();
    const kernels::DeltaGradients d{rows(dy), rows(dz),     rows(dq),     rows(dk),
                                    rows(de), rows(d_fade), rows(d_state)};
    if (!in_chunks(rule, &d)) {
      const Tensor d_saved = Tensor::empty_like(saved_);
      scan(kernels::DeltaScanBack{rule, d, rows(d_saved)}, 1);
      scan(kernels::DeltaKeyGradients{rule, d, rows(d_saved)}, saved_.size(2));
    }
    return {dq, dk, dz, de, d_fade ? sum_to(d_fade, in_.fade.shape()) : d_fade, d_state};
  }

 private:
  Tensor copy_or_zeros(const Tensor& state) const {
    return state ? state.copy() : Tensor::zeros(shape_of_state(in_), dtype_, device_);
  }

  kernels::DeltaRule arguments() const {
    return {.dtype = dtype_,
            .batch = batch_,
            .heads = heads_,
            .length = in_.q.size(2),
            .key_width = in_.q.size(3),
            .value_width = in_.z.size(3),
            .q = rows(in_.q),
            .k = rows(in_.k),
            .e = rows(in_.e),
            .fade = rows(in_.fade),
            .fade_step = in_.fade && in_.fade.size(3) > 1 ? 1 : 0,
            .z = rows(in_.z),
            .u = rows(u_),
            .saved = rows(saved_)};
  }

  bool in_chunks(const kernels::DeltaRule& rule, const kernels::DeltaGradients* gradients) const {
    return internal::backend(device_).delta_rule_in_chunks(rule, gradients, internal::scratch_on(device_));
  }

  /// With this many teams for each head.
  template <class Kernel>
  void scan(const Kernel& kernel, Index teams) const {
    const Index work = in_.q.size(2) * in_.q.size(3) * in_.z.size(3) / teams;
    internal::launch(device_, dtype_, {batch_, heads_, teams, 1, work}, kernel);
  }

  DeltaRuleInputs in_;
  Index batch_ = in_.q.size(0), heads_ = in_.q.size(1);
  DType dtype_ = in_.q.dtype();
  Device device_ = in_.q.device();
  Tensor u_, saved_;
};

/// Each step's row of x, as [B, H, 1, N]. Every slice by itself would get a gradient as large as all of x.
std::vector<Tensor> by_step(const Tensor& x) {
  std::vector<Tensor> steps;
  for (Index t = 0; x && t < x.size(2); ++t) steps.push_back(slice(detach(x), 2, t, 1));
  return record_many(steps, {x}, [steps](Gradients found) {
    for (std::size_t t = 0; t < steps.size(); ++t) {
      if (!found[t]) found[t] = Tensor::zeros_like(steps[t]);
    }
    return Gradients{concatenate(found, 2)};
  });
}

}  // namespace

DeltaRuleResult delta_rule(const DeltaRuleInputs& inputs) {
  DeltaRun run(checked_for_delta_rule(inputs));
  internal::require_right_delta_rule(inputs.q.device());
  return run.forward();
}

DeltaRuleResult internal::plain_delta_rule(const DeltaRuleInputs& inputs) {
  const DeltaRuleInputs in = checked_for_delta_rule(inputs);
  const auto q = by_step(in.q), k = by_step(in.k), z = by_step(in.z), e = by_step(in.e);
  const auto fade = by_step(in.fade);
  Tensor state = in.state ? in.state : Tensor::zeros(shape_of_state(in), in.q.dtype(), in.q.device());
  const auto read = [&](const Tensor& x) { return sum(transpose(x) * state, 2); };
  std::vector<Tensor> y;
  for (std::size_t t = 0; t < q.size(); ++t) {
    if (in.fade) state = transpose(fade[t]) * state;
    const Tensor u = in.e ? z[t] - read(e[t]) : z[t];
    state = state + transpose(k[t]) * u;
    y.push_back(read(q[t]));
  }
  return {concatenate(y, 2), state};
}

}  // namespace tacet
