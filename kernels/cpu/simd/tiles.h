// What the forward and backward skeletons share, and that does not depend on the rule.
//
// A tile of scores is stored key by key, with a *query in each lane*. A row's state is then one lane of a
// vector, so a rule's formulas run as written, and nothing is ever summed across lanes but a key's gradient.
#pragma once

#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/product.h"

namespace tacet::kernels::TACET_TARGET {

inline constexpr Index key_tile = 96, query_vectors = query_tile / lanes;

/// One worker's scratch. Only `strip`, `lag_table` and the key sums grow with Tk.
struct Workspace {
  Vectors q_t, y_t;        // [D, queries] and [Dv, queries]; in backward y_t holds dy
  Vectors dq_t;            // [D, queries]
  Vectors q, dy;           // [queries, D] and [queries, Dv]
  Vectors scores, slopes;  // [keys, queries]: scores, then weights;  dy·v, then gradients of products
  Vectors seen, keep;      // [keys, queries]: 1 or 0;  dropout's factor
  Vectors strip;      // [Tk, queries]: whole rows of scores for a search; in backward, one tile of products
  Vectors lag_table;  // [lag values, lags]
  Vectors dk, dv, d_key;  // [Tk, D], [Tk, Dv] and [Tk, lanes]
  Index size = 0;         // in Reals

  /// With null `memory`, only measures.
  Workspace(const Attention& call, void* memory);
};

struct KeyTile {
  Index first, count;
};

/// Up to `query_tile` queries of one head, and the keys that they may see.
class QueryTile {
 public:
  QueryTile(const Attention& call, const Workspace& space, Index b, Index h, Index first);

  const Attention& call;
  const Workspace& space;
  const At at;                // of the first query
  const Index count, padded;  // queries; and rounded up to whole vectors
  const Band<Index> band;
  const Index first_key, end_key;  // no query sees a key outside

  void each_key_tile(auto visit) const {
    for (Index first = first_key; first < end_key; first += key_tile)
      visit(KeyTile{first, lesser(key_tile, end_key - first)});
  }
  Scalars keys(KeyTile tile) const { return rows_of(call.k, tile); }
  Scalars values(KeyTile tile) const { return rows_of(call.v, tile); }

  /// One number for each of the queries from `lane` on, as a vector; zeros if `rows` is absent.
  N read(const WideRows& rows, Index lane, Index column = 0) const;
  void write(const WideRows& rows, Index lane, N x, Index column = 0) const;
  /// Copies this tile's rows of q, y or their gradients, padded with zeros.
  void copy_in(Vectors to, const Rows& rows, Index width) const;
  void transpose_in(Vectors to, const Rows& rows, Index width) const;
  void transpose_out(const Rows& rows, Vectors from, Index width) const;

  /// scores = k·qᵀ − shift
  void multiply(KeyTile tile, Vectors scores) const;
  /// Returns how many of the tile's first keys every query sees, and fills space.seen for the rest.
  Index mark_seen(KeyTile tile) const;
  /// Fills space.keep; `drop` then multiplies a tile by it. Neither does anything without dropout.
  void draw_dropout(KeyTile tile) const;
  void drop(KeyTile tile, Vectors weights) const;

 private:
  Scalars rows_of(const Rows& rows, KeyTile tile) const {
    return {Access::row(rows, {at.b, at.h / call.group(), tile.first}), rows.t_stride, 1};
  }

  std::uint32_t dropout_keys_[query_tile] = {};
};

void fill_zeros(Vectors rows, Index count);

}  // namespace tacet::kernels::TACET_TARGET
