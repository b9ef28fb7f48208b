// One call of fused attention, as the back ends receive it.
#pragma once

#include "kernels/math/random.h"
#include "kernels/math/rows.h"
#include "kernels/math/rows/time.h"
#include "kernels/math/rule.h"
#include "kernels/math/visibility.h"

namespace tacet::kernels {

namespace formula {
struct Program;
}
struct CompiledRule;

/// The one rule that is not in kernels/math/rule_table.h. It runs only on a GPU that multiplies bf16, up to
/// this width.
inline constexpr int mlp_rule = -1;
inline constexpr int widest_fused_mlp = 64;

/// Wider heads get no tensor cores.
inline constexpr int widest_tensor_cores = 128;

/// On a GPU, only heads up to this width read `k_rest`. Their tensor cores are mostly idle, so one more
/// product is cheap.
inline constexpr int widest_key_rest = 16;

/// A key's place is held in a float, which counts exactly up to here.
inline constexpr Index most_keys = Index{1} << 24;

/// People hide a key with the lowest float. Arithmetic on that would overflow, so a bias counts as at least
/// this.
inline constexpr double lowest_bias = -1e20;

struct Attention {
  int rule = 0;  // a `rule_index`
  Settings settings;
  DType dtype = DType::f32;
  Index batch = 0, heads = 0, key_heads = 0, queries = 0, keys = 0, width = 0, value_width = 0;  // none is 0
  bool causal = true;
  Index window = 0;  // 0: none

  Rows q, k, v, y;  // [B, H, Tq, D], [B, G, Tk, D], [B, G, Tk, Dv], [B, H, Tq, Dv]
  WideRows saved;   // [B, H, Tq, 3]: each RowState, from forward to backward; absent for `mlp_rule`

  // Each of these may be absent.
  Rows y_rest;        // like y, in bf16: what its rounding lost, so that backward finds Δ = dy·y to 16 bits
  Rows k_rest;        // like k, in bf16: what its rounding lost, which the scores then include
  ByteRows mask;      // [B, H, Tq, Tk]
  IntRows documents;  // [B, 1, Tk, 2]: each token's Document; then Tq ≤ Tk
  WideRows score_bias;   // [B, H, Tq, Tk]; the mask must hide the pairs at which it is −∞
  double bias_gain = 1;  // takes it to the units of q·k
  WideRows threshold;    // [1, H, 1, 1]: τ, taken from every score of its head
  WideRows shift;        // [B, H, Tq, 1], taken from every product of its row, after that is rounded
  WideRows query_value;  // [B, H, Tq, 1]
  WideRows key_value;    // [B, H, Tk, 1], by query head
  WideRows head_values;  // [1, H, 1, Rule::head_values]
  WideRows output_bias;  // [1, 1, 1, Dv], for a rule that has one
  WideRows time;         // [B, 1, Tk, 2], as kernels/math/rows/time.h has it; else 0, 1, 2…
  DropoutMask dropout;   // of the matrix [B·H·Tq, Tk]

  // A formula takes the place of `rule`: a program on the CPU, and a CompiledRule on the GPU.
  // A program may have any number of values for each query and each key. Products in f16 need a CompiledRule
  // too.
  const formula::Program* program = nullptr;
  WideRows lag_values;  // [1, H, values, formula::lag_entries]
  const CompiledRule* compiled = nullptr;

  /// The last query lines up with the last key, so a query's place may be negative.
  TACET_INLINE Index place(Index query) const { return query + keys - queries; }
  TACET_INLINE Index group() const { return heads / key_heads; }
  TACET_INLINE Index flat_row(Index b, Index h, Index query) const {
    return (b * heads + h) * queries + query;
  }

  /// How far apart in `time` a query and a key are.
  template <class Real>
  TACET_INLINE Real lag(Index b, Index query, Index key) const {
    return abs(time_between(RowAccess<Real>::row(time, {b, 0, key}),
                            RowAccess<Real>::row(time, {b, 0, place(query)})));
  }

  TACET_INLINE bool keys_are_values() const {
    return k.data == v.data && width == value_width && k.b_stride == v.b_stride && k.h_stride == v.h_stride &&
           k.t_stride == v.t_stride;
  }

  /// The rule, once it has read the values of head h.
  template <class Real, class N = Real, class Rule>
  TACET_INLINE Rule rule_of_head(Rule own, Index h) const {
    if constexpr (Rule::head_values > 0) {
      N values[Rule::head_values];
      for (int i = 0; i < Rule::head_values; ++i)
        values[i] = head_values ? RowAccess<Real>::row(head_values, {0, h})[i] : 0;
      own.read_head(values);
    }
    return own;
  }

  TACET_INLINE Visibility<Index> visibility() const { return visibility_of(queries, keys, causal, window); }
};

/// What a bias adds to a product.
template <class N>
TACET_INLINE N bias_of_product(N bias, N gain) {
  return select(bias < N(lowest_bias), N(lowest_bias), bias) * gain;
}

/// Backward overwrites every element of each output that is given, but for d_biased.
struct AttentionGradients {
  Rows dy, dq, dk, dv;  // dk and dv are summed over the query heads of a group

  // Each of these may be absent.
  WideRows d_shift;        // [B, H, Tq, 1]; the threshold's is their sum, over the scale
  WideRows d_query_value;  // [B, H, Tq, 1]
  WideRows d_key_value;    // [B, H, Tk, 1]
  WideRows d_head_values;  // [B, H, Tq, Rule::head_values]
  WideRows d_lag_values;   // [B, H, values, formula::lag_entries]
  // [B, H, Tq, Tk]: of each product with its bias. It must hold zeros, as tiles are skipped.
  WideRows d_biased;
};

}  // namespace tacet::kernels
