// `fourier`: FourierQK. Queries and keys are filtered over the whole window, by a response over frequency.
#pragma once

#include "engine/launch.h"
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

/// The normalised response over a window's frequency bins: [H or 1, scales, length/2 + 1].
inline Tensor response_of(const Variant& variant, const std::map<std::string, Tensor>& learned, Index length,
                          DType dtype, Device device) {
  const Index last = length / 2;
  const Tensor bin = reshape(Tensor::arange(0, last + 1, dtype, device), {1, 1, last + 1});
  const std::string shape = variant.word("shape");
  if (!has_centre(variant)) return equal(bin, shape == "dc" ? 0 : static_cast<double>(last));
  const Tensor centre = unsqueeze(learned.at("centre"), 2);
  const Tensor u2 =
      shape == "hat" ? 2 * square(bin / centre) : square((bin - centre) / variant.number("band"));
  const Tensor response = shape == "hat" ? u2 * exp(-0.5 * u2) : exp(-0.5 * u2);
  if (variant.word("norm") == "l1") return response / maximum(sum(response, 2), 1e-8);
  return response / sqrt(maximum(dot(response, response), 1e-16));
}

/// A real response is a circular filter that is the same forwards and backwards.
inline void filter(AttentionCall& call) {
  const Index length = call.queries();
  const Tensor basis = Tensor::empty({length / 2 + 1, length}, wide(call.q.dtype()), call.q.device());
  kernels::Grid grid = grid_of(basis);
  grid.work *= 64;  // cosines in double are slow
  launch(basis.device(), basis.dtype(), grid, kernels::CosineBasis{rows(basis), length});

  const Tensor response = response_of(call.variant, call.learned, length, basis.dtype(), basis.device());
  const Index scales = response.size(1);
  // Both q and k are divided by √scales, so the score is the mean over the scales.
  const Tensor period = linear(response / std::sqrt(static_cast<double>(scales)), transpose(basis));
  const Tensor taps = concatenate({slice(period, 2, 1, length - 1), period}, 2);  // offsets 1 − T … T − 1
  const FilterBank bank(broadcast_to(taps, {call.heads(), scales, 2 * length - 1}), length - 1, length);
  bank.filter(call, call.q, call.k);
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
