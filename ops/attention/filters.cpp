#include "ops/attention/filters.h"

#include "kernels/attention.h"
#include "kernels/math/rows/convolve.h"
#include "ops/attention/core/filter_bank.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

Tensor last_rows(const Tensor& x, Index count) { return slice(x, 2, x.size(2) - count, count); }

/// y[t] = Σ taps[n]·x[t − n], with zeros before the start.      x: [B, H, T, D],  taps: [count]
/// If `rest` is given, it gets what the rounding of y lost.
Tensor convolve(const Tensor& x, const Tensor& taps, const Tensor& rest) {
  const auto apply = [taps](const Tensor& from, const Tensor& to, Index direction, const Tensor& lost) {
    launch_rows(from, kernels::Convolve{rows(from), rows(to), rows(taps), taps.size(-1), from.size(2),
                                        from.size(3), direction, rows(lost)});
    return to;
  };
  return record(apply(x, Tensor::empty_like(x), 1, rest), {x}, [x, apply](const Tensor& dy) {
    return Gradients{apply(with_packed_rows(dy), gradient_like(x), -1, {})};
  });
}

/// x with the earlier tokens that a causal filter of `taps` taps reaches back to, when decoding; else x.
Tensor with_recent(const AttentionCall& call, const std::string& name, const Tensor& x, Index taps) {
  if (call.options.history == nullptr) return x;
  Tensor& recent = call.options.history->state(name);
  const Tensor all = recent ? concatenate({recent, x}, 2) : x;
  recent = last_rows(all, std::min(all.size(2), taps)).copy();
  return all;
}

/// In bf16 the filtered keys are rounded a second time, and `pn` multiplies that error by p. The kernels of
/// narrow heads can add back what was lost, if the keys go to them as they are.
bool keeps_key_rest(const AttentionCall& call) {
  const bool is_narrow = std::max(call.k.size(3), call.v.size(3)) <= kernels::widest_key_rest;
  const bool are_rotated = call.variant.has("rope") || call.variant.has("afa");
  return call.k.dtype() == DType::bf16 && is_narrow && !are_rotated && call.options.history == nullptr;
}

void smooth_keys(AttentionCall& call) {
  const Tensor taps = fir_taps(call.variant, wide(call.k.dtype()), call.k.device());
  if (keeps_key_rest(call)) call.k_rest = Tensor::empty_like(call.k);
  const Tensor keys = with_recent(call, "raw k", call.k, taps.count());
  call.k = last_rows(convolve(keys, taps, call.k_rest), call.k.size(2));
}

/// Each query head has its own filters, so heads that share keys no longer do once these are filtered.
void filter_queries_and_keys(AttentionCall& call, const FilterBank& bank, const Tensor& q, const Tensor& k) {
  call.q = bank(q);
  call.k = bank(repeat_heads(k, call.heads()));
  call.v = repeat_heads(call.v, call.heads());
}

void apply_morlet(AttentionCall& call) {
  const Tensor q = with_recent(call, "raw q", call.q, morlet_length);
  const Tensor k = with_recent(call, "raw k", call.k, morlet_length);
  const Index used = std::min(morlet_length, q.size(2));
  const Tensor taps = slice(morlet_taps(call.learned.at("width")), 2, morlet_length - used, used);
  filter_queries_and_keys(call, FilterBank(taps, 0, call.queries()), q, k);
}

/// A real response is a circular filter that is the same forwards and backwards.
void apply_fourier(AttentionCall& call) {
  const Index length = call.queries();
  const Tensor basis = Tensor::empty({length / 2 + 1, length}, wide(call.q.dtype()), call.q.device());
  kernels::Grid grid = grid_of(basis);
  grid.work *= 64;  // cosines in double are slow
  launch(basis.device(), basis.dtype(), grid, kernels::CosineBasis{rows(basis), length});

  const Tensor response = fourier_response(call.variant, call.learned, length, basis.dtype(), basis.device());
  const Index scales = response.size(1);
  // Both q and k are divided by √scales, so the score is the mean over the scales.
  const Tensor period = linear(response / std::sqrt(static_cast<double>(scales)), transpose(basis));
  const Tensor taps = concatenate({slice(period, 2, 1, length - 1), period}, 2);  // offsets 1 − T … T − 1
  const FilterBank bank(broadcast_to(taps, {call.heads(), scales, 2 * length - 1}), length - 1, length);
  filter_queries_and_keys(call, bank, call.q, call.k);
}

}  // namespace

Tensor fir_taps(const Variant& variant, DType dtype, Device device) {
  const Tensor taps = Tensor::empty({static_cast<Index>(variant.number("taps"))}, dtype, device);
  launch_rows(taps, kernels::GaussianTaps{rows(taps), taps.count(), variant.number("sigma")});
  return taps;
}

Tensor morlet_taps(const Tensor& width) {
  const Tensor lag = -Tensor::arange(1 - morlet_length, morlet_length, width.dtype(), width.device());
  const Tensor phase = lag / reshape(width, {-1, 1, 1}), bell = exp(-0.5 * square(phase));
  return concatenate({cos(6 * phase), sin(6 * phase)}, 1) * (bell / sqrt(dot(bell, bell)));
}

Tensor fourier_response(const Variant& variant, const std::map<std::string, Tensor>& learned, Index length,
                        DType dtype, Device device) {
  const Index last = length / 2;
  const Tensor bin = reshape(Tensor::arange(0, last + 1, dtype, device), {1, 1, last + 1});
  const std::string shape = variant.word("shape");
  if (shape == "dc" || shape == "nyquist") return equal(bin, shape == "dc" ? 0 : static_cast<double>(last));
  const Tensor centre = unsqueeze(learned.at("centre"), 2);
  const Tensor u2 =
      shape == "hat" ? 2 * square(bin / centre) : square((bin - centre) / variant.number("band"));
  const Tensor response = shape == "hat" ? u2 * exp(-0.5 * u2) : exp(-0.5 * u2);
  return response / (variant.word("norm") == "l1" ? maximum(sum(response, 2), 1e-8)
                                                  : sqrt(maximum(dot(response, response), 1e-16)));
}

void filter_along_time(AttentionCall& call) {
  if (call.variant.has("fir")) smooth_keys(call);
  if (call.variant.has("morlet")) apply_morlet(call);
  if (call.variant.has("fourier")) apply_fourier(call);
}

}  // namespace tacet::internal
