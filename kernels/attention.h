// One call of fused attention, as the back ends receive it.
#pragma once

#include "kernels/math/random.h"
#include "kernels/math/rows.h"
#include "kernels/math/rule.h"

namespace tacet::kernels {

/// Rules that ops call directly; the others are found by their base's place in kernels/math/bases.h.
inline constexpr int mean_score_rule = -1, adaptive_filter_rule = -2, softmax_rule = -3, likelihood_rule = -4;

/// A key's place is held in a float.
inline constexpr Index most_keys = Index{1} << 24;

struct Attention {
  int base = 0;
  Settings settings;
  DType dtype = DType::f32;
  Index batch = 0, heads = 0, key_heads = 0, queries = 0, keys = 0, width = 0, value_width = 0;  // none is 0
  bool causal = true;
  Index window = 0;  // 0: none

  Rows q, k, v, y;  // [B, H, Tq, D], [B, G, Tk, D], [B, G, Tk, Dv], [B, H, Tq, Dv]
  WideRows saved;   // [B, H, Tq, 3]: each Row, from forward to backward

  // Each of these may be absent.
  ByteRows mask;         // [B, 1, Tq, Tk]
  WideRows shift;        // [B, H, Tq, 1], taken from every product of its row, after that is rounded
  WideRows query_value;  // [B, H, Tq, 1]
  WideRows key_value;    // [B, H, Tk, 1], by query head
  WideRows head_values;  // [1, H, 1, Rule::head_values]
  WideRows time;         // [B, 1, Tk, 1]; else 0, 1, 2…
  DropoutMask dropout;   // of the matrix [B·H·Tq, Tk]

  /// The last query lines up with the last key, so a query's place may be negative.
  TACET_INLINE Index place(Index query) const { return query + keys - queries; }
  TACET_INLINE Index group() const { return heads / key_heads; }
  TACET_INLINE Index dropout_row(Index b, Index h, Index query) const {
    return (b * heads + h) * queries + query;
  }

  /// Apart from the mask, a query sees the keys from first_key up to, but not including, end_key.
  TACET_INLINE Index first_key(Index query) const {
    return window > 0 ? greater(place(query) - window + 1, 0) : 0;
  }
  TACET_INLINE Index end_key(Index query) const {
    const Index reach = causal ? 1 : window;
    return reach > 0 ? greater(lesser(place(query) + reach, keys), 0) : keys;
  }
};

/// Backward overwrites every element of each output that is given.
struct AttentionGradients {
  Rows dy, dq, dk, dv;  // dk and dv are summed over the query heads of a group

  // Each of these may be absent.
  WideRows d_shift, d_query_value;  // [B, H, Tq, 1]
  WideRows d_key_value;             // [B, H, Tk, 1]
  WideRows d_head_values;           // [B, H, Tq, Rule::head_values]
};

}  // namespace tacet::kernels
