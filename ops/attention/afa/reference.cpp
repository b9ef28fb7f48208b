// The reference for AFA: every form as its formula on whole matrices. Pairs are indexed [B, H, C, Tq, Tk],
// where C counts the softmaxes of a head.
#include "ops/attention/afa/afa.h"
#include "ops/attention/afa/forms.h"
#include "ops/attention/core/time.h"
#include "ops/attention/reference/attention.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// A learned [H] or [H, C] as [1, H, C, 1, 1].
Tensor by_channel(const std::map<std::string, Tensor>& learned, const std::string& name) {
  return reshape(learned.at(name), {1, learned.at(name).size(0), -1, 1, 1});
}

/// (1 − e^(−2μΔ)) / 2μ. Near μΔ = 0 it is a series, since the quotient's gradient cancels there.
Tensor spread_over(const Tensor& mu, const Tensor& lag) {
  const Tensor z = 2 * mu * lag, small = abs(z) < 0.01;
  const Tensor near = where(small, z, 0), far = where(small, 1, z);
  Tensor series = 1 - near / 6;
  for (const double n : {5, 4, 3, 2}) series = 1 - near / n * series;
  return lag * where(small, series, -expm1(-far) / far);
}

/// ρ(m²)
Tensor log_weight(const AttentionCall& call, const Tensor& distance2, const Tensor& nu) {
  const std::string weight = call.variant.word("weight");
  if (weight != "student") return (weight == "gauss" ? -1 : 0) * distance2 / nu;
  const double channels = static_cast<double>(call.width) / 2, kappa = call.variant.number("kappa");
  return (kappa > 0 ? Operand(-kappa) : Operand(-(nu + channels) / channels)) * log1p(distance2 / nu);
}

/// The keys' times, [B or 1, 1, Tk, 2].
Tensor key_times(const AttentionCall& call) {
  if (call.time) return call.time;
  const Tensor places =
      reshape(Tensor::arange(0, call.v.size(2), wide(call.v.dtype()), call.v.device()), {1, 1, -1, 1});
  return concatenate({places, Tensor::zeros_like(places)}, 3);
}

/// [B, H, T, D] to [B, H, groups, T, D/groups], in the wide type.
Tensor in_groups(const Tensor& x, Index groups) {
  return transpose(reshape(cast(x, wide(x.dtype())), {x.size(0), x.size(1), x.size(2), groups, -1}), 2, 3);
}

/// |q − E·k|² within each group of numbers, or for `radial` along and across q.
Tensor squared_residuals(const AttentionCall& call, const Tensor& decay, Index groups) {
  const Tensor q = in_groups(call.q, groups), k = in_groups(call.k, groups);
  const Tensor q2 = sum(square(q), -1), overlap = decay * matmul(q, transpose(k));
  const Tensor whole = relu(q2 - 2 * overlap + square(decay) * transpose(sum(square(k), -1)));
  if (call.variant.word("form") != "radial") return whole;
  const Tensor length2 = q2 + 1e-12, along = square(q2 - overlap) / length2;
  return concatenate({along, relu(whole - along * (2 - q2 / length2))}, 2);
}

Tensor reference_pairwise(const AttentionCall& call) {
  const Index groups = call.variant.word("form") == "tensor" ? call.width / 2 : 1;
  const Tensor time = key_times(call), seen = seen_keys(call), visible = unsqueeze(seen, 2);
  const Tensor lag = abs(time_lags(call.at_queries(time), time));
  const Ageing aged = ageing_at(call.learned, unsqueeze(lag, 2));
  const Tensor parts = squared_residuals(call, aged.decay, groups) / aged.variance;
  const Tensor distance2 = groups > 1 ? sum(parts, 2) : parts;  // the radial form keeps its two apart
  const Tensor rho = log_weight(call, distance2, by_channel(call.learned, "nu"));
  const Tensor scores = call.edited(by_channel(call.learned, "beta") * (rho - log(aged.variance)));
  Tensor weights = softmax(where(visible, scores, kernels::hidden_score)) * visible * aged.decay;

  const Shape pairs = call.q.shape().with(3, call.k.size(2));
  if (AttentionTrace* trace = call.options.trace)
    *trace = {seen, reshape(mean(scores, 2), pairs), reshape(mean(weights, 2), pairs)};
  if (call.options.dropout.rate != 0) {  // a pair is dropped in all of its channels
    const Tensor ones = Tensor::full(pairs, 1, weights.dtype(), weights.device());
    weights = weights * unsqueeze(dropout(ones, call.options.dropout), 2);
  }
  return reshape(transpose(matmul(weights, in_groups(call.v, groups)), 2, 3), call.q.shape().with(3, -1));
}

/// The filter, token by token. Each mean is a weighted sum of the values so far, and the trace gets those
/// weights, with their logarithms as scores.
Tensor reference_recursive(AttentionCall call) {
  const Tensor v = cast(call.v, wide(call.v.dtype())), time = key_times(call);
  const Tensor mu = call.by_head("mu"), noise = call.by_head("key_noise");
  const Tensor places = Tensor::arange(0, v.size(2), v.dtype(), v.device());
  std::vector<Tensor> means{slice(v, 2, 0, 1)};
  std::vector<Tensor> weights{broadcast_to(equal(places, 0), {v.size(0), v.size(1), 1, v.size(2)})};
  const Tensor& documents = call.masking.documents;
  const Tensor start_of_document =
      documents ? slice(documents, 3, 0, 1) : Tensor::zeros(time.shape().with(3, 1), DType::i32, v.device());
  Tensor variance = noise;
  for (Index t = 1; t < v.size(2); ++t) {
    const Tensor starts = equal(slice(start_of_document, 2, t, 1), static_cast<double>(t));
    const Tensor lag = where(starts, 0, time_lags(slice(time, 2, t, 1), slice(time, 2, t - 1, 1)));
    const Tensor decay = where(starts, 0, exp(-mu * lag));
    const Tensor prior = square(decay) * variance + call.by_head("process") * spread_over(mu, lag);
    const Tensor surprise = slice(v, 2, t, 1) - decay * means.back();
    const Tensor distance2 = sum(square(surprise), -1) / (prior + noise);
    const Tensor believed = prior * exp(log_weight(call, distance2, call.by_head("nu")));
    const Tensor gain = where(starts, 1, believed / (believed + noise));
    variance = where(starts, noise, prior * noise / (believed + noise));
    means.push_back(decay * means.back() + gain * surprise);
    if (call.options.trace != nullptr)
      weights.push_back((1 - gain) * decay * weights.back() + gain * equal(places, static_cast<double>(t)));
  }
  if (AttentionTrace* trace = call.options.trace) {
    call.k = v;  // `seen_keys` counts the keys, and this form keeps none
    const Tensor all = call.at_queries(concatenate(weights, 2));
    *trace = {seen_keys(call), log(maximum(all, 1e-30)), all};
  }
  return call.at_queries(concatenate(means, 2));
}

}  // namespace

Ageing ageing_at(const std::map<std::string, Tensor>& learned, const Tensor& lag) {
  const Tensor mu = by_channel(learned, "mu"), decay = exp(-mu * lag);
  const Tensor variance = by_channel(learned, "process") * spread_over(mu, lag) +
                          by_channel(learned, "key_noise") * square(decay) +
                          by_channel(learned, "query_noise");
  return {decay, maximum(variance, 1e-30)};
}

Tensor reference_estimate(const AttentionCall& call) {
  return call.variant.word("form") == "recursive" ? reference_recursive(call) : reference_pairwise(call);
}

}  // namespace tacet::internal
