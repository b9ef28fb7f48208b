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
  TACET_INLINE N quiet_level(const RowState<N>&) const { return 0; }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const RowState<N>&) const { return {max(s, 0), 0}; }
  TACET_INLINE N finish(const RowState<N>&) const { return 1; }

  struct BackwardState {};
  TACET_INLINE BackwardState prepare_backward(const RowState<N>&, N, RowGradients<N>&) const { return {}; }
  TACET_INLINE PairGradient<N> backward(N, N s, N a, const Pair<N>&, const BackwardState&,
                                        RowGradients<N>&) const {
    return {max(s, 0), select(s > 0, a * scale, N(0))};
  }
};

}  // namespace tacet::kernels
