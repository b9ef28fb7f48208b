// The rule (kernels/math/rule.h) of a formula that needs only one pass over the keys:
//
//   w_j = factor(row_sum, row_max) · weight_j,     row_sum = Σ summand_j,     row_max = max ranked_j
//
// ops/formula/weights/print_rule.cpp writes a struct `Printed` with three functions and their backward
// passes: `rank` gives ranked, `weigh` gives weight and summand, and `finish` gives the factor. The GPU's
// back end compiles them as the program runs. This is the part that never changes.
#pragma once

#include "kernels/math/functions.h"
#include "kernels/math/rule.h"

namespace tacet::kernels::formula {

/// All that the printed functions read or write. The same struct holds the gradients.
struct Values {
  float s, dot, lag, query, key, head[most_head_values];
  float ranked, weight, summand;
  float softmax_shift;  // row_max so far. It cancels, so it has no gradient.
  float row_max, row_sum, factor;
  float query_rest, key_rest;  // what the rounding of `query` and `key` lost, where they are running sums
};

/// Its size must not depend on `Printed`: the host launches every such rule as a PrintedRule<NotYetPrinted>.
template <class Printed>
struct PrintedRule : RuleTraits {
  static constexpr bool is_printed = true, tracks_argmax = Printed::reads_max;
  static constexpr bool reads_query = Printed::reads_query, reads_key = Printed::reads_key;
  static constexpr int head_values = Printed::head_values;
  static constexpr bool reads_rests = Printed::reads_rests;
  /// Softmax cancels a shift of its row. What a formula such as a soft cap leaves of τ's gradient is then a
  /// small rest.
  static constexpr bool needs_exact_delta = Printed::is_softmax && !Printed::ignores_shift;

  float scale;
  float head[most_head_values] = {};
  TACET_INLINE explicit PrintedRule(const Settings& settings) : scale(static_cast<float>(settings.scale)) {}
  TACET_INLINE void read_head(const float* values) {
    for (int n = 0; n < head_values; ++n) head[n] = values[n];
  }

  /// Users hide a key by −1e30 too. It is still a visible one, so it must stay above `lowest_max`.
  TACET_INLINE float score(float dot, const Pair<float>& pair) const {
    constexpr float lowest = lowest_max / 10;
    Values x = of_pair(dot, pair);
    Printed::rank(x);
    return x.ranked < lowest ? lowest : x.ranked;
  }
  TACET_INLINE float rescale(float old_max, float new_max) const {
    return Printed::is_softmax ? exp(old_max - new_max) : 1;
  }
  TACET_INLINE Term<float> term(float s, const Pair<float>& pair, const RowState<float>& state) const {
    const Values x = weighed(pair.product, s, pair, state.row_max);
    return {if_seen(s, x.weight), if_seen(s, x.summand)};
  }
  TACET_INLINE float finish(const RowState<float>& state) const {
    return is_empty(state) ? 0 : applied_factor(of_row(state));
  }

  struct BackwardState {
    float row_max, factor, d_row_sum, d_row_max, argmax;
  };
  TACET_INLINE BackwardState prepare_backward(const RowState<float>& state, float delta,
                                              RowGradients<float>& gradients) const {
    if (is_empty(state)) return {};
    const Values x = of_row(state);
    Values d = no_gradients();
    const float applied = applied_factor(x);
    d.factor = applied == 0 ? 0 : delta / applied;
    Printed::finish_backward(x, d);
    for (int n = 0; n < head_values; ++n) gradients.head[n] = d.head[n];
    return {state.row_max, x.factor, d.row_sum, d.row_max, state.argmax};
  }
  TACET_INLINE PairGradient<float> backward(float dot, float s, float a, const Pair<float>& pair,
                                            const BackwardState& saved,
                                            RowGradients<float>& gradients) const {
    const Values x = weighed(dot, s, pair, saved.row_max);
    Values d = no_gradients();
    d.weight = saved.factor * a;
    d.summand = saved.d_row_sum;
    if (tracks_argmax && pair.index == saved.argmax) d.ranked = saved.d_row_max;
    Printed::weigh_backward(x, d);
    Printed::rank_backward(x, d);
    if (reads_query) gradients.query += if_seen(s, d.query);
    for (int n = 0; n < head_values; ++n) gradients.head[n] += if_seen(s, d.head[n]);
    return {if_seen(s, x.weight * saved.factor), if_seen(s, d.s * scale + d.dot), if_seen(s, d.key)};
  }

  TACET_INLINE Values of_head() const {
    Values x{};
    for (int n = 0; n < head_values; ++n) x.head[n] = head[n];
    return x;
  }
  TACET_INLINE Values of_pair(float dot, const Pair<float>& pair) const {
    Values x = of_head();
    x.s = dot * scale;
    x.dot = dot;
    x.lag = pair.lag;
    x.query = pair.query;
    x.key = pair.key;
    x.query_rest = pair.query_rest;
    x.key_rest = pair.key_rest;
    return x;
  }
  TACET_INLINE Values weighed(float dot, float ranked, const Pair<float>& pair, float row_max) const {
    Values x = of_pair(dot, pair);
    x.ranked = ranked;
    x.softmax_shift = row_max;
    Printed::weigh(x);
    return x;
  }
  TACET_INLINE Values of_row(const RowState<float>& state) const {
    Values x = of_head();
    x.softmax_shift = state.row_max;
    x.row_max = state.row_max;
    x.row_sum = state.row_sum;
    Printed::finish(x);
    return x;
  }

  /// −0 + x is x for every x, so the compiler may leave out the first addition to each.
  TACET_INLINE static Values no_gradients() {
    constexpr float zero = -0.0F;
    return {zero, zero, zero, zero, zero, {zero, zero, zero, zero, zero, zero}, zero, zero, zero, zero,
            zero, zero, zero, zero, zero};
  }
  TACET_INLINE static float if_seen(float s, float x) {
    return s == static_cast<float>(hidden_score) ? 0 : x;
  }
  TACET_INLINE static bool is_empty(const RowState<float>& state) {
    return state.row_max <= static_cast<float>(lowest_max);
  }
  /// The factor's gradient is Δ / factor, which a y of exactly zero would lose. So where the factor is zero
  /// and yet has a slope, y gets a vanishingly small one instead.
  TACET_INLINE static float applied_factor(const Values& x) {
    if (x.factor != 0) return x.factor;
    Values slope = no_gradients();
    slope.factor = 1;
    Printed::finish_backward(x, slope);
    bool has_slope = slope.row_sum != 0 || slope.row_max != 0;
    for (int n = 0; n < head_values; ++n) has_slope |= slope.head[n] != 0;
    return has_slope ? 0x1p-80F : 0;
  }
};

struct NotYetPrinted {
  static constexpr bool is_softmax = false, ignores_shift = false;
  static constexpr bool reads_max = false, reads_query = false, reads_key = false, reads_rests = false;
  static constexpr int head_values = 0;
};

}  // namespace tacet::kernels::formula
