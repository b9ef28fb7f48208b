// Sigmoid attention: w_j = σ(s_j + bias). Each key is judged alone, so a row has nothing to remember.
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

enum SigmoidOption { sigmoid_bias };

template <class N>
struct Logistic : RuleTraits {
  static constexpr bool rescales = false;

  N scale, bias;
  TACET_INLINE explicit Logistic(const Settings& settings)
      : scale(settings.scale), bias(settings.option[sigmoid_bias]) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot * scale + bias; }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const RowState<N>&) const { return {logistic(s), 0}; }
  TACET_INLINE N finish(const RowState<N>&) const { return 1; }

  struct BackwardState {};
  TACET_INLINE BackwardState prepare_backward(const RowState<N>&, N, RowGradients<N>&) const { return {}; }
  /// ds_j = w_j·(1 − w_j)·a_j
  TACET_INLINE PairGradient<N> backward(N, N s, N a, const Pair<N>&, const BackwardState&,
                                        RowGradients<N>&) const {
    const N weight = logistic(s);
    return {weight, weight * (1 - weight) * a * scale};
  }
};

}  // namespace tacet::kernels
