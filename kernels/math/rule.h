// What a variant tells the fused attention kernels. One tiled skeleton on the CPU and one on the GPU
// take a *rule* as their template argument; docs/new-variant.md walks through writing one.
//
// For each query the skeletons do this, a tile of keys at a time:
//
//   forward    s = score(q·k − shift, pair), or `hidden_score` for a key that the query may not see
//              when row_max rises, scale row_sum and the output so far by rescale(old, new)
//              {weight, summand} = term(s, pair, state);   output += weight · v;   row_sum += summand
//              y = finish(state) · output, and the state is kept for backward
//
//   backward   saved = prepare_backward(state, Δ, gradients), with Δ = dy·y
//              {weight, d_dot, d_key} = backward(q·k − shift, s, a, pair, saved, gradients), with a = dy·v
//              dv += weight · dy;   dq += d_dot · k;   dk += d_dot · q;   d_shift −= d_dot
//
// For softmax these are the online softmax and the backward pass of FlashAttention (Dao et al., arXiv
// 2205.14135).
// `shift` is what the call takes from a row's products: its `threshold` (τ) over the scale, and its own
// `shift`. Dropout is the skeleton's business: it scales `weight` and `a`, and leaves `summand` alone. A
// hidden key must come out with zero weight, summand and gradients.
#pragma once

#include "kernels/math/number.h"

namespace tacet::kernels {

/// Finite, so that differences of scores are never NaN, and far below any row's starting maximum.
inline constexpr double hidden_score = -1e30;
inline constexpr int most_options = 4, most_head_values = 6, most_lag_values = 6;

/// The numbers that are fixed for a whole call.
struct Settings {
  double scale = 1;                  // gain / √D
  double option[most_options] = {};  // each rule names its own, in an enum
};

/// What is known of a query and a key beside their product. A rule reads only what its traits ask for.
template <class N>
struct Pair {
  N query;                    // one number of the query, such as |q|²
  N key;                      // one number of the key, such as its presence; 1 if none was given
  N index;                    // the key's place
  N by_lag[most_lag_values];  // what `tabulate` made of their distance in time

  // For a rule that `is_printed`.
  N lag;                   // the query's place less the key's
  N product;               // q·k − shift, in `term`
  N query_rest, key_rest;  // under `reads_rests`
};

/// All that a row remembers, between tiles and from forward to backward.
template <class N>
struct RowState {
  N row_max;   // the highest score so far
  N row_sum;   // of the summands: the denominator
  N argmax;    // under `tracks_argmax`: the first key to reach row_max, or −1
  N solution;  // under `searches`: what the search has found
};

template <class N>
struct Term {
  N weight, summand;
};

template <class N>
struct PairGradient {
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

/// Two sums over a row's keys, for one pass of a search: Σ w·x and Σ w.
template <class N>
struct SearchSums {
  N weighted, weights;
};

/// A rule derives from this and hides what it does differently. Its constructor takes the Settings, and runs
/// on the host. Its `BackwardState` is a struct of N's alone.
struct RuleTraits {
  static constexpr double lowest_max = hidden_score / 10;  // where row_max starts
  static constexpr bool rescales = true;                   // weights so far change when row_max rises
  static constexpr bool tracks_argmax = false;             // reads state.argmax
  static constexpr bool reads_query = false;               // pair.query, with a gradient
  static constexpr bool reads_key = false;                 // pair.key, with a gradient
  static constexpr int head_values = 0;                    // has read_head(values), with gradients
  static constexpr int lag_values = 0;                     // has tabulate(lag, by_lag)
  static constexpr bool suits_bf16 = true;                 // else its products are never in bf16
  static constexpr bool has_output_bias = false;           // the output starts from the call's, on the GPU

  /// It is compiled as the program runs, and only for the GPU; see kernels/math/formula/printed_rule.h.
  static constexpr bool is_printed = false;

  /// A printed rule's pair.query and pair.key are running sums. Each comes with what its rounding lost, as a
  /// second number in the call's `query_value` and `key_value`. That number has no gradient.
  static constexpr bool reads_rests = false;

  /// The tensor cores round weights to bf16, so y, and with it Δ, is not quite what backward's own weights
  /// give. Where gradients are sums that nearly cancel, such as AFA's, a second product adds what the
  /// rounding lost.
  static constexpr bool needs_exact_delta = false;

  /// Has quiet_level(state): a tile with no score above it has no weight, summand or gradient, and is
  /// skipped.
  static constexpr bool has_silence = false;

  /// Passes over the row come before the value pass. The first finds row_max, so nothing `rescales`. Each
  /// further one sums search_terms(s, pair, state) and calls `pending = refine(state, sums, pending)`, with
  /// `pending` starting at 1, until no row's is above 0, and at most `most_passes` times.
  static constexpr bool searches = false;
  static constexpr int most_passes = 50;

  /// Backward starts with a pass too: Δ is the mean of a, weighted by slope(s, state), or 0 with no slope.
  static constexpr bool balances = false;
};

/// A rule that only ever runs forward has no `BackwardState`.
template <class Rule>
inline constexpr bool has_backward = requires {
  typename Rule::BackwardState;
};

/// Whether it may have its products in f16. The rules of `afa`, which have lag values, take q·k from
/// |q|² + |k|². Those two come from the unrounded q and k, so a small difference would be mostly rounding.
template <class Rule>
inline constexpr bool suits_f16 = Rule::lag_values == 0;

/// Whether backward needs Δ = dy·y.
template <class Rule>
inline constexpr bool reads_output = !Rule::balances && !std::is_empty_v<typename Rule::BackwardState>;

/// Of a row that has seen no key.
template <class Rule, class N>
TACET_INLINE RowState<N> first_row_state() {
  return {.row_max = N(Rule::lowest_max), .row_sum = N(0), .argmax = N(-1), .solution = N(0)};
}

/// In memory a state is three numbers, since no rule both searches and tracks its argmax.
enum StoredState { stored_max, stored_sum, stored_finding, stored_numbers };

/// `read(place)` and `write(place, x)` move one of them.
template <class Rule, class N, class Read>
TACET_INLINE RowState<N> read_row_state(Read read) {
  RowState<N> state = first_row_state<Rule, N>();
  state.row_max = read(stored_max);
  state.row_sum = read(stored_sum);
  if constexpr (Rule::tracks_argmax) state.argmax = read(stored_finding);
  if constexpr (Rule::searches) state.solution = read(stored_finding);
  return state;
}
template <class Rule, class N, class Write>
TACET_INLINE void write_row_state(const RowState<N>& state, Write write) {
  static_assert(!(Rule::tracks_argmax && Rule::searches));
  write(stored_max, state.row_max);
  write(stored_sum, state.row_sum);
  write(stored_finding, Rule::tracks_argmax ? state.argmax : state.solution);
}

}  // namespace tacet::kernels
