// AFA's `radial` form, up to its two means. It splits the residual e = q − E·k along and across the query's
// direction u = q / √L, where L = |q|² + 1e-12. Each part takes the place of |e|² in a call of its own.
//   along = (e·u)²,   across = |e − (e·u)·u|²
#pragma once

#include "kernels/math/rules/adaptive_filter.h"

namespace tacet::kernels {

/// Both follow from the same three products as |e|² does. With η = 1e-12 / L:
///   along = (query − overlap)² / L,   across = key − (1 + η)·overlap² / L + η²·(query − 2·overlap)
template <class N>
struct RadialPart {
  static constexpr bool suits_bf16 = false;
  N is_across;

  TACET_INLINE explicit RadialPart(const Settings& settings) : is_across(settings.option[afa_across]) {}

  TACET_INLINE SquaredResidual<N> operator()(N query, N overlap, N key) const {
    const N over_length2 = reciprocal(query + N(1e-12));
    const N eta = N(1e-12) * over_length2;
    const N rest = (query - overlap) * over_length2;  // e·q / L
    const N share = overlap * over_length2;           // E·k·q / L
    const N faint = square(eta) * (query - 2 * overlap);
    const auto either = [&](N along, N across) { return select(is_across > 0, across, along); };
    return {.value = either(rest * (query - overlap), key - (1 + eta) * share * overlap + faint),
            .by_query = either(rest * (2 - rest),
                               (1 + 2 * eta) * square(share) + square(eta) - 2 * faint * over_length2),
            .by_overlap = -2 * either(rest, (1 + eta) * share + square(eta)),
            .by_key = is_across};
  }
};

template <class N>
using RadialFilter = AdaptiveFilter<N, RadialPart<N>>;

}  // namespace tacet::kernels
