// What the forward and backward skeletons share, and that does not depend on the rule.
//
// A tile of scores is stored key by key, with a *query in each lane*. A row's state is then one lane of a
// vector, so a rule's formulas run as written, and no row needs a sum across lanes.
#pragma once

#include "kernels/cpu/simd/entries.h"
#include "kernels/cpu/simd/factor.h"
#include "kernels/math/formula/interpreter.h"

namespace tacet::kernels::TACET_TARGET {

inline constexpr Index key_tile = 96, query_vectors = query_tile / lanes;

/// How much of a tile the call's mask shows.
enum class Shown : std::uint8_t { none, some, all };

/// One worker's scratch. Only `strip`, `lag_table`, `shown`, the key sums and a formula's share grow with Tk.
struct Workspace {
  Vectors q_t, y_t;        // [D, queries] and [Dv, queries]
  Vectors dq_t, dy_t;      // likewise
  Vectors q, dy;           // [queries, D] and [queries, Dv]
  Vectors scores, slopes;  // [keys, queries]: scores, then weights;  dy·v, then gradients of products
  Vectors seen, keep;      // [keys, queries]: 1 or 0;  dropout's factor
  Vectors bias;            // [keys, queries]
  Shown* shown;            // for each tile of keys
  Vectors strip;      // [Tk, queries]: whole rows of scores for a search; in backward, one tile of products
  Vectors lag_table;  // [lag values, lags]
  Vectors dk, dv, d_key;                // [Tk, D], [Tk, Dv] and [Tk, lanes]
  Vectors slots{};                      // [lines, queries], for a formula
  formula::KeyChunk* chunks = nullptr;  // likewise
  Products products;
  Index size = 0;  // in Reals

  /// With null `memory`, only measures.
  Workspace(const Attention& call, void* memory);
};

struct KeyTile {
  Index first, count;
  Shown shown = Shown::all;
};

/// Up to `query_tile` queries of one head, and the keys that they may see.
class QueryTile {
 public:
  QueryTile(const Attention& call, const Workspace& space, Index b, Index h, Index first);

  const Attention& call;
  const Workspace& space;
  const At at;                // of the first query
  const Index count, padded;  // queries; and rounded up to whole vectors
  const Visibility<Index> visibility;
  const Document* const documents;
  const Index first_key, end_key;  // no query sees a key outside

  /// Skips those that the mask hides.
  void each_key_tile(auto visit) const {
    for (Index first = first_key; first < end_key; first += key_tile) {
      const Shown shown = call.mask ? space.shown[first / key_tile] : Shown::all;
      if (shown != Shown::none) visit(KeyTile{first, lesser(key_tile, end_key - first), shown});
    }
  }

  /// One number for each of the queries from `lane` on, as a vector; zeros if `rows` is absent.
  N read(const WideRows& rows, Index lane, Index column = 0) const;
  void write(const WideRows& rows, Index lane, N x, Index column = 0) const;
  /// Copies this tile's rows of q, y or their gradients, padded with zeros.
  void transpose_in(Vectors to, const Rows& rows, Index width) const;
  /// In bf16, what the rounding loses goes to `rest`, if that is given.
  void transpose_out(const Rows& rows, Vectors from, Index width, const Rows& rest = {}) const;

  /// The same for a tile of a tensor [B, H, Tq, Tk].
  void read_pairs(Vectors to, const WideRows& pairs, KeyTile tile) const;
  void write_pairs(const WideRows& pairs, KeyTile tile, Vectors from) const;

  /// What `c` and `tau` take from the products of the queries from `lane` on.
  N shift(Index lane) const;
  /// k·qᵀ, and v·dyᵀ
  void multiply_keys(KeyTile tile, Vectors to) const;
  void multiply_values(KeyTile tile, Vectors to) const;
  /// scores = k·qᵀ + bias − shift
  void multiply(KeyTile tile, Vectors scores) const;
  /// y += weights·v
  void add_values(KeyTile tile, Vectors weights) const;
  /// Returns how many of the tile's first keys every query sees, and fills space.seen for the rest.
  Index mark_seen(KeyTile tile) const;
  /// Fills space.keep; `drop` then multiplies a tile by it. Neither does anything without dropout.
  void draw_dropout(KeyTile tile) const;
  void drop(KeyTile tile, Vectors weights) const;

  /// Copies in q and dy, and clears dq.
  void start_backward(const AttentionGradients& gradients) const;
  /// Adds dy·y to each query's Δ.
  void add_to_deltas(Real* deltas, const Rows& y) const;
  /// dv += weights·dy,   dk += d_products·q,   dq += d_productsᵀ·k
  void add_gradients(KeyTile tile, Vectors weights, Vectors d_products) const;

 private:
  /// Decoding has one query, which would leave all lanes but one idle in a product of this width.
  bool goes_by_column(Index width) const { return call.queries == 1 && width % column_grain == 0; }
  Span<Index> reach(Index lane) const { return visibility.reach(at.t + lane, 1, documents); }
  Shown shown_by_mask(KeyTile tile) const;
  void add_bias(KeyTile tile, Vectors scores) const;
  Factor own_rows(const Rows& rows) const { return factor_at(rows, at, call.dtype); }
  Factor key_rows(const Rows& rows, KeyTile tile) const {
    return factor_at(rows, {at.b, at.h / call.group(), tile.first}, call.dtype);
  }

  std::uint32_t dropout_keys_[query_tile] = {};
};

void fill_zeros(Vectors rows, Index count);
/// From the workspace to where the piece wants them.
void write_key_gradients(const Attention& call, const Workspace& space, const BackwardPiece& piece);

}  // namespace tacet::kernels::TACET_TARGET
