// A softmax seen from the other side: the queries are its classes, and the keys its rows.
//   w_j = e^(q·k_j − L_j),   L_j being the logarithm of row j's sum, as the key's value
// The output layer sums its weight's gradient with it; see ops/output_attention.h.
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

template <class N>
struct Likelihood : RuleTraits {
  static constexpr bool rescales = false, reads_key = true;

  TACET_INLINE explicit Likelihood(const Settings&) {}

  TACET_INLINE N score(N dot, const Pair<N>& pair) const { return dot - pair.key; }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const RowState<N>&) const { return {exp(s), 0}; }
  TACET_INLINE N finish(const RowState<N>&) const { return 1; }
};

}  // namespace tacet::kernels
