// Softmax, with room for a sink: a key that has a score b and no value.
//   w_j = p_j·e^(s_j) / (e^b + Σ p·e^s),   p being presence or 1
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

/// Scores are kept in bits (times log₂e), because hardware computes powers of two.
template <class N, bool with_presence>
struct Softmax : RuleTraits {
  static constexpr bool reads_key = with_presence;
  static constexpr int head_values = 1;
  static bool fits(const Settings& settings) { return settings.presence == with_presence; }

  N scale, scale_bits, sink;
  TACET_INLINE explicit Softmax(const Settings& settings)
      : scale(settings.scale), scale_bits(settings.scale * log2_e), sink(settings.sink) {}
  TACET_INLINE void read_head(const N* head) { sink = (head[0] + sink) * N(log2_e); }

  TACET_INLINE N score(N dot, const Pair<N>& pair) const {
    return with_presence ? select(pair.key > 0, dot * scale_bits, N(hidden_score)) : dot * scale_bits;
  }
  TACET_INLINE N rescale(N old_peak, N peak) const { return exp2(old_peak - peak); }
  TACET_INLINE Term<N> term(N s, const Pair<N>& pair, const Row<N>& row) const {
    const N mass = with_presence ? pair.key * exp2(s - row.peak) : exp2(s - row.peak);
    return {mass, mass};
  }
  TACET_INLINE N finish(const Row<N>& row) const { return share(row.peak, row); }

  struct Memo {
    N peak, share, delta;
  };
  TACET_INLINE Memo recall(const Row<N>& row, N delta, RowGradients<N>& gradients) const {
    gradients.head[0] = -delta * share(sink, row);
    return {row.peak, share(row.peak, row), delta};
  }
  /// ds_j = w_j·(a_j − Δ)
  TACET_INLINE Flow<N> backward(N, N s, N a, const Pair<N>& pair, const Memo& memo, RowGradients<N>&) const {
    const N bare = exp2(s - memo.peak) * memo.share;
    const N weight = with_presence ? pair.key * bare : bare;
    return {weight, weight * (a - memo.delta) * scale, bare * (a - memo.delta)};
  }

  /// The weight that a score s, no higher than the peak or the sink, gets in a finished row.
  TACET_INLINE N share(N s, const Row<N>& row) const {
    const N top = max(row.peak, sink);
    const N all = row.total * exp2(row.peak - top) + exp2(sink - top);
    return select(all > 0, exp2(s - top) / all, N(0));
  }
};

template <class M>
M plain_softmax(const Scores<M>& in) {
  const M s = where(in.seen > 0, in.s, hidden_score);
  const M sink = in.learned + in.settings.sink;
  const M top = detach(maximum(amax(s, -1), sink));
  const M mass = in.seen * exp(s - top);
  return mass / (sum(mass, -1) + exp(sink - top));
}

struct SoftmaxFamily : BaseTraits {
  static constexpr bool takes_presence = true;
  template <class N>
  using Rules = List<Softmax<N, false>, Softmax<N, true>>;
  template <class M>
  static M plain(const Scores<M>& in) {
    return plain_softmax(in);
  }
};

struct Sm : SoftmaxFamily {
  static constexpr std::string_view name = "sm", summary = "softmax";
  static void settle(Settings& settings) {
    settings.sink = settings.presence ? std::log(1e-8) : hidden_score;
  }
  static bool ignores_shift(const Settings& settings) { return !settings.presence; }
};

struct Sm1 : SoftmaxFamily {
  static constexpr std::string_view name = "sm1", summary = "softmax with 1 added below the line";
  static void settle(Settings& settings) { settings.sink = 0; }
};

struct Sink : SoftmaxFamily {
  static constexpr std::string_view name = "sink", summary = "softmax with a learned sink", learned = "sink";
  static void settle(Settings& settings) { settings.sink = 0; }
};

}  // namespace tacet::kernels
