// The table of bases. A line here gives a base its name, its kernels on both devices, and its tests.
#pragma once

#include "generated/rules.h"  // every file in kernels/math/rules/
#include "kernels/attention.h"

namespace tacet::kernels {

// clang-format off
using Bases = List<
    Sm,
    Sm1,
    Sink,
    Pn,
    Rela,
    Softpick,
    Sparsemax,
    Entmax,
    Sigmoid>;
// clang-format on

template <class Type>
struct Tag {
  using type = Type;
};

template <class... Rules, class Use>
bool use_first_fit(List<Rules...>, const Settings& settings, Use& use) {
  return ((Rules::fits(settings) && (use(Tag<Rules>{}), true)) || ...);
}

template <class N, class... Each, class Use>
bool use_base(List<Each...>, int base, const Settings& settings, Use& use) {
  int place = 0;
  return ((place++ == base && use_first_fit(typename Each::template Rules<N>{}, settings, use)) || ...);
}

/// Calls `use(Tag<Rule>{})` with the rule for `base`: a place in the table, or one of kernels/attention.h's
/// rules that ops call directly.
template <class N, class Use>
void with_rule(int base, const Settings& settings, Use use) {
  if (base == mean_score_rule) return use(Tag<MeanScore<N>>{});
  if (base == adaptive_filter_rule) return use(Tag<AdaptiveFilter<N>>{});
  if (base == softmax_rule) return use(Tag<Softmax<N, false>>{});
  if (base == likelihood_rule) return use(Tag<Likelihood<N>>{});
  use_base<N>(Bases{}, base, settings, use);
}

}  // namespace tacet::kernels
