// Rectified linear attention: w_j = max(s_j, 0). The output is RMS-normalised afterwards.
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

template <class N>
struct Rectified : RuleTraits {
  static constexpr bool rescales = false, has_silence = true;

  N scale;
  TACET_INLINE explicit Rectified(const Settings& settings) : scale(settings.scale) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot * scale; }
  TACET_INLINE N quiet_level(const Row<N>&) const { return 0; }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const Row<N>&) const { return {max(s, 0), 0}; }
  TACET_INLINE N finish(const Row<N>&) const { return 1; }

  struct Memo {};
  TACET_INLINE Memo recall(const Row<N>&, N, RowGradients<N>&) const { return {}; }
  TACET_INLINE Flow<N> backward(N, N s, N a, const Pair<N>&, const Memo&, RowGradients<N>&) const {
    return {max(s, 0), select(s > 0, a * scale, N(0))};
  }
};

struct Rela : BaseTraits {
  static constexpr std::string_view name = "rela", summary = "rectified scores, RMS-normalised output";
  static constexpr bool normalises_output = true;
  template <class N>
  using Rules = List<Rectified<N>>;

  template <class M>
  static M plain(const Scores<M>& in) {
    return in.seen * relu(in.s);
  }
};

}  // namespace tacet::kernels
