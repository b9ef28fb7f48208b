// `fourier`: FourierQK. Queries and keys are filtered over the whole window, by a response over frequency.
#pragma once

#include "engine/launch.h"
#include "kernels/cpu/fft.h"
#include "kernels/math/rows/convolve.h"
#include "ops/attention/core/filter_bank.h"
#include "ops/attention/core/part.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::fourier_part {

inline bool has_centre(const Variant& variant) {
  return variant.word("shape") == "gauss" || variant.word("shape") == "hat";
}

/// The normalised response, [H or 1, scales, bins], at the bins [1, 1, bins]. They start with 0 … length/2.
inline Tensor response_of(const Variant& variant, const std::map<std::string, Tensor>& learned, Index length,
                          const Tensor& bin) {
  const Index last = length / 2;
  const std::string shape = variant.word("shape");
  if (!has_centre(variant)) return equal(bin, shape == "dc" ? 0 : static_cast<double>(last));
  const Tensor centre = unsqueeze(learned.at("centre"), 2);
  const Tensor u2 =
      shape == "hat" ? 2 * square(bin / centre) : square((bin - centre) / variant.number("band"));
  const Tensor response = shape == "hat" ? u2 * exp(-0.5 * u2) : exp(-0.5 * u2);
  const Tensor half = slice(response, 2, 0, last + 1);
  const Tensor norm =
      variant.word("norm") == "l1" ? maximum(sum(half, 2), 1e-8) : sqrt(maximum(dot(half, half), 1e-16));
  return response / norm;
}

/// Both q and k are divided by √scales, so the score is the mean over the scales.
inline Tensor response_at(const AttentionCall& call, const Tensor& bin) {
  const Tensor response = response_of(call.variant, call.learned, call.queries(), bin);
  return response / std::sqrt(static_cast<double>(response.size(1)));
}

inline Tensor first_bins(const AttentionCall& call, Index count) {
  return reshape(Tensor::arange(0, count, wide(call.q.dtype()), call.q.device()), {1, 1, count});
}

/// A real response is a circular filter that is the same forwards and backwards.
inline void filter_by_matrix(AttentionCall& call) {
  const Index length = call.queries();
  const Tensor basis = Tensor::empty({length / 2 + 1, length}, wide(call.q.dtype()), call.q.device());
  kernels::Grid grid = grid_of(basis);
  grid.work *= 64;  // cosines in double are slow
  launch(basis.device(), basis.dtype(), grid, kernels::CosineBasis{rows(basis), length});

  const Tensor period = linear(response_at(call, first_bins(call, basis.size(0))), transpose(basis));
  const Tensor taps = concatenate({slice(period, 2, 1, length - 1), period}, 2);  // offsets 1 − T … T − 1
  const FilterBank bank(broadcast_to(taps, {call.heads(), taps.size(1), 2 * length - 1}), length - 1, length);
  bank.filter(call, call.q, call.k);
}

/// Along time, with each two neighbouring columns as one complex signal.      x: [B, H, T, D], on the CPU
inline Tensor transform(const Tensor& x, bool inverse) {
  const Tensor in = with_packed_rows(x);
  const Tensor y = Tensor::empty_like(x);
  kernels::cpu_fourier_transform(current_context().pool(), {x.dtype(), x.size(0), x.size(1), x.size(2),
                                                            x.size(3), rows(in), rows(y), inverse});
  return record(y, {x}, [inverse](const Tensor& dy) { return Gradients{transform(dy, !inverse)}; });
}

/// The response is real, and the same at bins b and T − b, so the two columns of a signal do not mix.
inline void filter_by_fft(AttentionCall& call) {
  const Index length = call.queries();
  const Tensor places = first_bins(call, length);
  const Tensor response = response_at(call, -maximum(-places, places - static_cast<double>(length)));
  for (Tensor* x : {&call.q, &call.k}) {
    Tensor signals = repeat_heads(*x, call.heads());
    if (call.width % 2 != 0)
      signals = concatenate({signals, Tensor::zeros(signals.shape().with(3, 1), x->dtype())}, 3);
    const Tensor spectrum = transform(signals, false);
    std::vector<Tensor> bands;
    for (Index scale = 0; scale < response.size(1); ++scale) {
      const Tensor gain = transpose(slice(response, 1, scale, 1));
      bands.push_back(slice(transform(spectrum * gain, true), 3, 0, call.width));
    }
    *x = concatenate(bands, 3);
  }
  call.v = repeat_heads(call.v, call.heads());
}

/// The matrix takes T² steps and the FFT T·log T, but the former's are so much quicker that it wins up to
/// here.
inline constexpr Index longest_by_matrix = 1024;

inline void filter(AttentionCall& call) {
  if (call.q.device() == Device::cpu && call.queries() > longest_by_matrix && !call.options.plain) {
    filter_by_fft(call);
  } else {
    filter_by_matrix(call);
  }
}

inline std::vector<LearnedTensor> learned(const Variant& variant, const HeadSizes& sizes) {
  if (!has_centre(variant)) return {};
  const auto length = static_cast<double>(sizes.length);
  const double first = std::max(1.0, length / variant.number("period"));
  return {{.name = "centre",
           .shape = {sizes.heads, static_cast<Index>(variant.number("scales"))},
           .ordinary = {1, std::max(2.0, length / 8)},
           .from_stored = exp,
           .start = [first](Index, Index scale) {
             return std::log(std::ldexp(first, static_cast<int>(scale)));
           }}};
}

inline Part describe() {
  const std::vector<Option> options{
      {.name = "shape",
       .summary = "the response over frequency",
       .choices = {"gauss", "hat", "dc", "nyquist"}},
      {.name = "band", .summary = "the Gaussian's width, in bins", .preset = 2, .low = 1e-3, .high = 1e6},
      {.name = "norm", .summary = "what the response is divided by", .choices = {"l1", "l2"}},
      {.name = "scales",
       .summary = "how many bands, an octave apart",
       .preset = 1,
       .low = 1,
       .high = 16,
       .whole = true},
      {.name = "leak",
       .summary = "whether a call outside a model may read the future, or what a mask hides",
       .choices = {"refuse", "allow"}},
      {.name = "period",
       .summary = "the first band's period at the start",
       .preset = 64,
       .low = 1e-3,
       .high = 1e9,
       .only_in_model = true}};
  return {.name = "fourier",
          .summary = "filters queries and keys over the whole window; reads the future",
          .options = options,
          .is_filter = true,
          .filters_queries = true,
          .reads_future = true,
          .learned = learned,
          .before = filter};
}

}  // namespace tacet::internal::fourier_part
