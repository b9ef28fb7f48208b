// The hidden layer of an MLP, seen as attention: a unit's input weights are a key, and its output weights a
// value.
//   w_j = GELU(q·k_j + b_j),   b_j being the unit's bias, as the key's value
// Only the tensor cores run it; see ops/mlp.h.
#pragma once

#include "kernels/math/gelu.h"
#include "kernels/math/rule.h"

namespace tacet::kernels {

enum GeluUnitsOption { units_have_bias };  // 1 or 0

template <class N>
struct GeluUnits : RuleTraits {
  static constexpr bool rescales = false, reads_key = true, has_output_bias = true;

  N has_bias;
  TACET_INLINE explicit GeluUnits(const Settings& settings) : has_bias(settings.option[units_have_bias]) {}

  TACET_INLINE N score(N dot, const Pair<N>& pair) const { return dot + has_bias * pair.key; }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const RowState<N>&) const {
    return {s * GeluGate<N>::exact(s).value, 0};
  }
  TACET_INLINE N finish(const RowState<N>&) const { return 1; }

  struct BackwardState {};
  TACET_INLINE BackwardState prepare_backward(const RowState<N>&, N, RowGradients<N>&) const { return {}; }
  TACET_INLINE PairGradient<N> backward(N, N s, N a, const Pair<N>&, const BackwardState&,
                                        RowGradients<N>&) const {
    const GeluGate<N> gate = GeluGate<N>::exact(s);
    const N ds = gate.derivative(s) * a;
    return {s * gate.value, ds, ds};
  }
};

}  // namespace tacet::kernels
