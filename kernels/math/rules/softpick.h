// Softpick: w_j = max(e^(s_j) − 1, 0) / (Σ |e^s − 1| + 1e-6)
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

/// Everything is divided by e^peak, with the peak at least 0. Scores are kept in bits, as in Softmax.
template <class N>
struct RectifiedSoftmax : RuleTraits {
  static constexpr double lowest_peak = 0;

  N scale, scale_bits;
  TACET_INLINE explicit RectifiedSoftmax(const Settings& settings)
      : scale(settings.scale), scale_bits(settings.scale * log2_e) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot * scale_bits; }
  TACET_INLINE N rescale(N old_peak, N peak) const { return exp2(old_peak - peak); }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const Row<N>& row) const {
    const N excess = select(s > N(hidden_score), exp2(s - row.peak) - exp2(-row.peak), N(0));
    return {max(excess, 0), abs(excess)};
  }
  TACET_INLINE N finish(const Row<N>& row) const { return 1 / (row.total + N(1e-6) * exp2(-row.peak)); }

  struct Memo {
    N peak, one, share, delta;
  };
  TACET_INLINE Memo recall(const Row<N>& row, N delta, RowGradients<N>&) const {
    return {row.peak, exp2(-row.peak), finish(row), delta};
  }
  /// ds_j = e^(s_j)·([s_j > 0]·a_j − sign(s_j)·Δ) / Z
  TACET_INLINE Flow<N> backward(N, N s, N a, const Pair<N>&, const Memo& memo, RowGradients<N>&) const {
    const N raised = exp2(s - memo.peak);
    const N push = select(s > 0, a - memo.delta, select(s < 0, memo.delta, N(0)));
    return {max(raised - memo.one, 0) * memo.share, raised * push * (memo.share * scale)};
  }
};

struct Softpick : BaseTraits {
  static constexpr std::string_view name = "softpick",
                                    summary = "rectified softmax whose rows need not sum to 1";
  template <class N>
  using Rules = List<RectifiedSoftmax<N>>;

  template <class M>
  static M plain(const Scores<M>& in) {
    const M s = in.seen * in.s, top = detach(relu(amax(s, -1)));
    const M excess = exp(s - top) - exp(-top);
    return relu(excess) / (sum(abs(excess), -1) + 1e-6 * exp(-top));
  }
};

}  // namespace tacet::kernels
