// Sigmoid attention: w_j = σ(s_j + bias). Each key is judged alone, so a row has nothing to remember.
#pragma once

#include "kernels/math/rule.h"

namespace tacet::kernels {

template <class N>
struct Logistic : RuleTraits {
  static constexpr bool rescales = false;

  N scale, bias;
  TACET_INLINE explicit Logistic(const Settings& settings)
      : scale(settings.scale), bias(settings.option[0]) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot * scale + bias; }
  TACET_INLINE Term<N> term(N s, const Pair<N>&, const Row<N>&) const { return {logistic(s), 0}; }
  TACET_INLINE N finish(const Row<N>&) const { return 1; }

  struct Memo {};
  TACET_INLINE Memo recall(const Row<N>&, N, RowGradients<N>&) const { return {}; }
  /// ds_j = w_j·(1 − w_j)·a_j
  TACET_INLINE Flow<N> backward(N, N s, N a, const Pair<N>&, const Memo&, RowGradients<N>&) const {
    const N weight = logistic(s);
    return {weight, weight * (1 - weight) * a * scale};
  }
};

struct Sigmoid : BaseTraits {
  static constexpr std::string_view name = "sigmoid", summary = "a sigmoid of each score";
  static constexpr BaseOption options[] = {{"bias", -4, -100, 100, "added to every score; try −ln(length)"}};
  template <class N>
  using Rules = List<Logistic<N>>;

  template <class M>
  static M plain(const Scores<M>& in) {
    return in.seen * sigmoid(in.s + in.settings.option[0]);
  }
};

}  // namespace tacet::kernels
