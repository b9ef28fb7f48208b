// A softmax seen from the other side: the queries are its classes, and the keys its rows.
//   w_j = e^(q·k_j − L_j),   L_j being the logarithm of row j's sum, as the key's value
// The output layer sums its weight's gradient with it; see ops/output_attention.h.
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

template <class N>
struct Likelihood : RuleTraits {
  static constexpr double lowest_peak = 0;  // no score is higher, so the peak never moves
  static constexpr bool reads_key = true;

  TACET_INLINE Likelihood(const Settings&, const N*) {}

  TACET_INLINE N score(N dot, const Pair<N>& pair) const { return dot - pair.key; }
  TACET_INLINE N rescale(N, N) const { return 1; }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const Row<N>&) const { return {exp(s), 0}; }
  TACET_INLINE N finish(const Row<N>&) const { return 1; }

  struct Memo {};
  TACET_INLINE Memo recall(const Row<N>&, N, RowGradients<N>&) const { return {}; }
  TACET_INLINE Flow<N> backward(N, N s, N a, const Pair<N>&, const Memo&, RowGradients<N>&) const {
    return {exp(s), exp(s) * a, -exp(s) * a};
  }
};

}  // namespace tacet::kernels
