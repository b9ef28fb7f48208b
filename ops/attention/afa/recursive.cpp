// The op around the scan of AFA's `recursive` form; see kernels/math/rows/afa_recursive.h.
#include "kernels/math/rows/afa_recursive.h"

#include "ops/attention/afa/forms.h"
#include "ops/checks.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

struct KalmanRun {
  kernels::Settings settings;
  Tensor v, head, time, documents;
  Tensor y = Tensor::empty_like(v), variance = Tensor::empty(v.shape().with(3, 1), v.dtype(), v.device());

  /// The first token is taken as it is, with this variance.
  Tensor forward(const Tensor& first_variance) const {
    slice(variance, 2, 0, 1).assign(first_variance);
    scan(kernels::KalmanForward{arguments()});
    return record(y, {v, head}, *this);
  }

  Gradients operator()(const Tensor& dy) const {
    const Tensor dv = dy.copy();
    const Tensor d_head = Tensor::empty({v.size(0), v.size(1), 1, head.size(2)}, v.dtype(), v.device());
    scan(kernels::KalmanBackward{arguments(), rows(dv), rows(d_head)});
    return {dv, sum_to(d_head, head.shape())};
  }

  template <class Kernel>
  void scan(const Kernel& kernel) const {
    launch(v.device(), v.dtype(), {v.size(0), v.size(1), 1, 1, 8 * v.size(2) * v.size(3)}, kernel);
  }
  kernels::KalmanCall arguments() const {
    return {settings,   rows(v),         rows(y),   rows(variance), rows(head),
            rows(time), rows(documents), v.size(2), v.size(3)};
  }
};

}  // namespace

Tensor recursive_estimate(const AttentionCall& call) {
  KvCache* cache = call.options.cache;
  Tensor v = cast(call.v, wide(call.v.dtype())), time = call.time, first_variance = call.by_head("key_noise");
  require(cache == nullptr || !is_tracked(v), "attend: decoding has no gradient; turn recording off");
  if (call.first_place() > 0) {  // the state stands in as a first token
    require(!time == !cache->state("time"), "attend: `time` must be given for all tokens or for none");
    v = concatenate({cache->state("mean"), v}, 2);
    if (time) time = concatenate({cache->state("time"), time}, 2);
    first_variance = cache->state("variance");
  }
  const KalmanRun run{robust_weight(call), v,
                      packed_head_values(call, {"mu", "process", "key_noise", "nu"}, 1), time,
                      call.masking.documents};
  const Tensor y = run.forward(first_variance);
  if (cache != nullptr) {
    const auto last = [](const Tensor& x) { return x ? slice(x, 2, x.size(2) - 1, 1).copy() : x; };
    cache->state("mean") = last(run.y);
    cache->state("variance") = last(run.variance);
    cache->state("time") = last(time);
  }
  return call.at_queries(y);
}

}  // namespace tacet::internal
