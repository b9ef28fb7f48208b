// The table of rules. A line here gives a rule its fused kernels on both devices.
#pragma once

#include "generated/rules.h"  // every file in kernels/math/rules/

namespace tacet::kernels {

// clang-format off
template <class N>
using RuleTable = List<
    Softmax<N, false>,
    Softmax<N, true>,
    PowerNorm<N, true>,
    PowerNorm<N, false>,
    Entmax<N, true>,
    Entmax<N, false>,
    Rectified<N>,
    RectifiedSoftmax<N>,
    Logistic<N>,
    MeanScore<N>,
    AdaptiveFilter<N>,
    RadialFilter<N>,
    Likelihood<N>>;
// clang-format on

template <class Type>
struct Tag {
  using type = Type;
};

template <class Wanted, class First, class... Others>
constexpr int place_in(List<First, Others...>) {
  if constexpr (std::is_same_v<Wanted, First>) {
    return 0;
  } else {
    static_assert(sizeof...(Others) > 0, "this rule needs a line in RuleTable");
    return 1 + place_in<Wanted>(List<Others...>{});
  }
}

/// How a call names a rule: `rule_index<Logistic<float>>`.
template <class Rule>
inline constexpr int rule_index = place_in<Rule>(RuleTable<float>{});

/// Its inverse, at compile time: a Tag of the rule.
template <int index, class First, class... Others>
auto rule_at(List<First, Others...>) {
  if constexpr (index == 0) {
    return Tag<First>{};
  } else {
    return rule_at<index - 1>(List<Others...>{});
  }
}

template <class Use, class First, class... Others>
void use_rule_at(List<First, Others...>, int index, Use& use) {
  if (index == 0) return use(Tag<First>{});
  if constexpr (sizeof...(Others) > 0) use_rule_at(List<Others...>{}, index - 1, use);
}

/// Calls `use(Tag<Rule>{})` with the rule of that index, for numbers of type N.
template <class N, class Use>
void with_rule(int index, Use use) {
  use_rule_at(RuleTable<N>{}, index, use);
}

}  // namespace tacet::kernels
