// What a variant tells the fused attention kernels. One tiled skeleton on the CPU and one on the GPU
// take a *rule* as their template argument; docs/new-variant.md walks through writing one.
//
// For each query the skeletons do this, a tile of keys at a time:
//
//   forward    s = score(q·k − shift, pair), or `hidden_score` for a key that the query may not see
//              when the peak of s rises, scale `total` and the output so far by rescale(old, new)
//              {weight, mass} = term(s, pair, row);   output += weight · v;   row.total += mass
//              y = finish(row) · output, and `row` is saved
//
//   backward   memo = recall(row, Δ, gradients), with Δ = dy·y
//              {weight, d_dot, d_key} = backward(q·k − shift, s, a, pair, memo, gradients), with a = dy·v
//              dv += weight · dy;   dq += d_dot · k;   dk += d_dot · q;   d_shift −= d_dot
//
// Dropout is the skeleton's business: it scales `weight` and `a`, and leaves `mass` alone.
// A hidden key must come out with zero weight, mass and gradients.
#pragma once

#include <span>
#include <string_view>

#include "kernels/math/number.h"

namespace tacet::kernels {

/// Finite, so that differences of scores are never NaN, and far below any row's starting peak.
inline constexpr double hidden_score = -1e30;
inline constexpr int most_options = 4, most_head_values = 6, most_lag_values = 6;

/// The numbers that are fixed for a whole call.
struct Settings {
  double scale = 1;                  // gain / √D
  double option[most_options] = {};  // in the order of the base's `options`
  double sink = hidden_score;        // the score of a key with no value, for the softmax family
  bool presence = false;             // whether keys carry a presence
};

/// What is known of a query and a key beside their product. A rule reads only what its traits ask for.
template <class N>
struct Pair {
  N query;                    // one number of the query, such as |q|²
  N key;                      // one number of the key, such as its presence; 1 if none was given
  N index;                    // the key's place
  N by_lag[most_lag_values];  // what `tabulate` made of their distance in time
};

/// All that a row remembers, between tiles and from forward to backward.
template <class N>
struct Row {
  N peak;   // the highest score so far
  N total;  // the sum of the masses
  N mark;  // the peak's place (−1 if none) under `marks_peak`; the search's result under `searches`; else 0
};

template <class N>
struct Term {
  N weight, mass;
};

template <class N>
struct Flow {
  N weight;  // finished
  N d_dot;
  N d_key = N(0);
};

/// Gradients that a row sums over its keys. They start at zero; the op then sums `head` over rows.
template <class N>
struct RowGradients {
  N query;
  N head[most_head_values];
};

/// Two sums over a row's keys, for one pass of a search.
template <class N>
struct Probe {
  N first, second;
};

/// A rule derives from this and hides what it does differently. Its constructor takes the Settings, and runs
/// on the host. Its `Memo` is a struct of N's alone.
struct RuleTraits {
  static constexpr double lowest_peak = hidden_score / 10;  // where row.peak starts
  static constexpr bool rescales = true;                    // weights so far change when the peak rises
  static constexpr bool marks_peak = false;                 // row.mark is the first key to reach the peak
  static constexpr bool reads_query = false;                // pair.query, with a gradient
  static constexpr bool reads_key = false;                  // pair.key, with a gradient
  static constexpr int head_values = 0;                     // has read_head(values), with gradients
  static constexpr int lag_values = 0;                      // has tabulate(lag, by_lag)
  static constexpr bool has_output_bias = false;            // the output starts from the call's, on the GPU

  /// The tensor cores round weights to bf16, so y, and with it Δ, is not quite what backward's own weights
  /// give. Where gradients are sums that nearly cancel, such as AFA's, a second product adds what the
  /// rounding lost.
  static constexpr bool needs_exact_delta = false;

  /// Has quiet_level(row): a tile with no score above it has no weight, mass or gradient, and is skipped.
  static constexpr bool has_silence = false;

  /// Passes over the row come before the value pass. The first finds row.peak, so nothing
  /// `rescales`. Each further one sums
  /// probe(s, pair, row) and calls `pending = refine(row, sums, pending)`, with `pending` starting at 1,
  /// until no row's is above 0, and at most `most_passes` times.
  static constexpr bool searches = false;
  static constexpr int most_passes = 50;

  /// Backward starts with a pass too: Δ is the mean of a, weighted by slope(s, row), or 0 with no slope.
  static constexpr bool balances = false;

  /// A base may list several rules, fast special cases first. The first that fits is used.
  static bool fits(const Settings&) { return true; }
};

/// A rule that only ever runs forward has no `Memo`.
template <class Rule>
inline constexpr bool has_backward = requires {
  typename Rule::Memo;
};

/// Whether backward needs Δ = dy·y.
template <class Rule>
inline constexpr bool reads_output = !Rule::balances && !std::is_empty_v<typename Rule::Memo>;

/// Of a row that has seen no key.
template <class Rule, class N>
TACET_INLINE Row<N> first_row_state() {
  return {N(Rule::lowest_peak), N(0), N(Rule::marks_peak ? -1 : 0)};
}

TACET_INLINE Row<float> read_row_state(const float* from) { return {from[0], from[1], from[2]}; }
TACET_INLINE void write_row_state(float* to, const Row<float>& row) {
  to[0] = row.peak;
  to[1] = row.total;
  to[2] = row.mark;
}

/// A number that users set by name, as in `pn:p=8`. The bounds are included.
struct BaseOption {
  std::string_view name;
  double preset, low, high;
  std::string_view summary;
};

/// A *base* is the first word of a variant's name. It derives from this, and adds its `name`, a `summary`,
/// its `Rules<N>`, and `plain`: the same weights as a formula on whole matrices.
struct BaseTraits {
  static constexpr std::span<const BaseOption> options{};
  static constexpr std::string_view learned{};      // the name of its one learned head value, if any
  static constexpr bool takes_presence = false;     // whether the part `o` has a meaning
  static constexpr bool normalises_output = false;  // RMS-normalise each token's output over its heads

  /// Fills in what follows from the base's name.
  static void settle(Settings&) {}
  /// Whether adding a constant to a row of scores changes nothing, so that `c` and `tau` have no effect.
  static bool ignores_shift(const Settings&) { return false; }
};

/// The input of `plain`. M is a tensor, so the tape differentiates the formula; `sum` and `amax` keep
/// their axis. It shares no code with the rule, which is what makes it a test of the rule.
template <class M>
struct Scores {
  M s;        // [B, H, Tq, Tk]
  M seen;     // broadcasts to s: 0 for a hidden key, else 1 or the key's presence
  M learned;  // [H or 1, 1, 1]
  Settings settings;
};

}  // namespace tacet::kernels
