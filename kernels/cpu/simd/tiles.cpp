#include "kernels/cpu/simd/tiles.h"

#include <cstring>

#include "kernels/math/formula/program.h"
#include "kernels/math/rule_table.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

/// Whether the weights and their gradients may be rounded to bf16. Δ then errs a little, which matters where
/// a gradient is a sum that nearly cancels. A shift's is one under softmax and its kin, which are never
/// silent.
bool may_round(const Attention& call) {
  if (call.program != nullptr) return true;  // a formula takes no Δ from y
  bool may = false;
  with_rule<N>(call.rule, [&]<class Rule>(Tag<Rule>) {
    const bool cancels = Rule::needs_exact_delta || (!Rule::has_silence && (call.shift || call.threshold));
    may = Rule::suits_bf16 && !cancels;
  });
  return may;
}

}  // namespace

Workspace::Workspace(const Attention& call, void* memory) {
  const auto take = [&](Index rows, Index columns) {
    const Vectors taken{memory != nullptr ? static_cast<Real*>(memory) + size : nullptr,
                        round_up(columns, lanes)};
    size += round_up(rows * taken.row_stride, 64);
    return taken;
  };
  q_t = take(call.width, query_tile);
  y_t = take(call.value_width, query_tile);
  dq_t = take(call.width, query_tile);
  dy_t = take(call.value_width, query_tile);
  q = take(query_tile, call.width);
  dy = take(query_tile, call.value_width);
  scores = take(key_tile, query_tile);
  slopes = take(key_tile, query_tile);
  seen = take(key_tile, query_tile);
  keep = take(key_tile, query_tile);
  bias = take(key_tile, query_tile);
  shown = reinterpret_cast<Shown*>(take(1, ceil_div(call.keys, key_tile)).data);
  strip = take(call.keys, query_tile);
  lag_table =
      take(most_lag_values, greater(call.keys + call.queries + query_tile, key_tile * query_tile) + 16);
  dk = take(call.keys, call.width);
  dv = take(call.keys, call.value_width);
  d_key = take(call.keys, lanes);
  if (call.dtype == DType::bf16) {
    const Index room = Products::room_for(key_tile, greater(call.width, call.value_width));
    products = Products(may_round(call), take(1, room).data, room);
  }
  if (call.program == nullptr) return;
  slots = take(call.program->slots.lines(call.keys), query_tile);
  const Index chunk_bytes = ceil_div(call.keys, formula::chunk_keys) * sizeof(formula::KeyChunk);
  chunks = reinterpret_cast<formula::KeyChunk*>(take(1, chunk_bytes / sizeof(Real)).data);
}

std::size_t attention_scratch(const Attention& call) { return Workspace(call, nullptr).size * sizeof(Real); }

void fill_zeros(Vectors rows, Index count) {
  std::memset(rows.data, 0, count * rows.row_stride * sizeof(Real));
}

void write_key_gradients(const Attention& call, const Workspace& space, const BackwardPiece& piece) {
  const At head{piece.b, piece.key_head};
  const DType dtype = piece.parts > 1 ? wide(call.dtype) : call.dtype;
  write_rows(factor_at(piece.dk, head, dtype), space.dk, call.keys, call.width);
  write_rows(factor_at(piece.dv, head, dtype), space.dv, call.keys, call.value_width);
}

QueryTile::QueryTile(const Attention& call, const Workspace& space, Index b, Index h, Index first)
    : call(call),
      space(space),
      at{b, h, first},
      count(lesser(query_tile, call.queries - first)),
      padded(round_up(count, lanes)),
      visibility(call.visibility()),
      documents(documents_of(call.documents, b)),
      first_key(visibility.reach(first, count, documents).begin),
      end_key(visibility.reach(first, count, documents).end) {
  transpose_in(space.q_t, call.q, call.width);
  for (Index key = first_key; call.mask && key < end_key; key += key_tile)
    space.shown[key / key_tile] = shown_by_mask({key, lesser(key_tile, end_key - key)});
  if (!call.dropout.active()) return;
  for (Index i = 0; i < count; ++i) dropout_keys_[i] = call.dropout.row_key(call.flat_row(b, h, first + i));
}

Shown QueryTile::shown_by_mask(KeyTile tile) const {
  std::uint8_t lowest[key_tile];  // of each key, so that the loop is over whole vectors of bytes
  std::uint8_t highest[key_tile] = {};
  std::memset(lowest, 1, sizeof lowest);
  for (Index i = 0; i < (call.mask.t_stride != 0 ? count : 1); ++i) {
    const std::uint8_t* row = Access::row(call.mask, {at.b, at.h, at.t + i}) + tile.first;
    for (Index j = 0; j < tile.count; ++j) {
      lowest[j] = row[j] < lowest[j] ? row[j] : lowest[j];
      highest[j] |= row[j];
    }
  }
  if (std::memchr(lowest, 0, tile.count) == nullptr) return Shown::all;
  static constexpr std::uint8_t zeros[key_tile] = {};
  return std::memcmp(highest, zeros, key_tile) == 0 ? Shown::none : Shown::some;
}

N QueryTile::read(const WideRows& rows, Index lane, Index column) const {
  if (!rows) return 0;
  return gather(Access::row(rows, {at.b, at.h, at.t + lane}) + column, rows.t_stride,
                lesser(lanes, count - lane));
}

void QueryTile::write(const WideRows& rows, Index lane, N x, Index column) const {
  if (rows)
    scatter(Access::row(rows, {at.b, at.h, at.t + lane}) + column, rows.t_stride, lesser(lanes, count - lane),
            x);
}

void QueryTile::transpose_in(Vectors to, const Rows& rows, Index width) const {
  if (count < padded) fill_zeros(to, width);
  const Scalars from = space.products.widened(own_rows(rows), count, width);
  transpose(to.data, to.row_stride, from.data, from.row_stride, count, width);
}

void QueryTile::transpose_out(const Rows& rows, Vectors from, Index width, const Rows& rest) const {
  if (call.dtype != DType::bf16)
    return transpose(Access::row(rows, at), rows.t_stride, from.data, from.row_stride, width, count);
  const Vectors exact = space.products.room(width);
  transpose(exact.data, exact.row_stride, from.data, from.row_stride, width, count);
  write_rows(own_rows(rows), exact, count, width);
  if (!rest) return;
  for (Real* x = exact.data; x < exact.row(count); x += lanes) {
    Bf16 rounded[lanes];
    store(rounded, load(x));
    store(x, load(x) - load(rounded));
  }
  write_rows(own_rows(rest), exact, count, width);
}

void QueryTile::read_pairs(Vectors to, const WideRows& pairs, KeyTile tile) const {
  if (count < padded) fill_zeros(to, tile.count);
  transpose(to.data, to.row_stride, Access::row(pairs, at) + tile.first, pairs.t_stride, count, tile.count);
}

void QueryTile::write_pairs(const WideRows& pairs, KeyTile tile, Vectors from) const {
  transpose(Access::row(pairs, at) + tile.first, pairs.t_stride, from.data, from.row_stride, tile.count,
            count);
}

N QueryTile::shift(Index lane) const {
  const Real threshold =
      call.threshold ? *Access::row(call.threshold, {0, at.h}) / Real(call.settings.scale) : 0;
  return threshold + read(call.shift, lane);
}

void QueryTile::add_bias(KeyTile tile, Vectors scores) const {
  read_pairs(space.bias, call.score_bias, tile);
  const N gain = call.bias_gain;
  for (Index j = 0; j < tile.count; ++j) {
    for (Index lane = 0; lane < padded; lane += lanes) {
      const N bias = bias_of_product(load(space.bias.row(j) + lane), gain);
      store(scores.row(j) + lane, load(scores.row(j) + lane) + bias);
    }
  }
}

void QueryTile::multiply_keys(KeyTile tile, Vectors to) const {
  const Products& products = space.products;
  const Factor keys = key_rows(call.k, tile);
  if (goes_by_column(call.width)) {
    read_rows(space.q, own_rows(call.q), 1, call.width);
    set_column(to, products.widened(keys, tile.count, call.width), space.q.data, tile.count, call.width);
  } else {
    products.set(to, keys, space.q_t, tile.count, padded, call.width);
  }
  if (call.k_rest) products.add(to, key_rows(call.k_rest, tile), space.q_t, tile.count, padded, call.width);
}

void QueryTile::multiply_values(KeyTile tile, Vectors to) const {
  space.products.set(to, key_rows(call.v, tile), space.dy_t, tile.count, padded, call.value_width);
}

void QueryTile::multiply(KeyTile tile, Vectors scores) const {
  multiply_keys(tile, scores);
  if (call.score_bias) add_bias(tile, scores);
  if (!call.shift && !call.threshold) return;
  for (Index lane = 0; lane < padded; lane += lanes) {
    const N taken = shift(lane);
    for (Index j = 0; j < tile.count; ++j) store(scores.row(j) + lane, load(scores.row(j) + lane) - taken);
  }
}

void QueryTile::add_values(KeyTile tile, Vectors weights) const {
  const Index width = call.value_width;
  const Factor values_t = key_rows(call.v, tile).transposed();
  if (goes_by_column(width)) {
    add_column(space.y_t, space.products.widened(values_t, width, tile.count), weights, width, tile.count);
  } else {
    space.products.add(space.y_t, values_t, weights, width, padded, tile.count);
  }
}

Index QueryTile::mark_seen(KeyTile tile) const {
  const bool is_masked = tile.shown == Shown::some;
  const bool from_start = is_masked || count < padded || tile.first < reach(count - 1).begin;
  const Index first = from_start ? 0 : lesser(greater(reach(0).end - tile.first, 0), tile.count);
  if (first == tile.count) return first;
  Real before[query_tile] = {}, end[query_tile] = {};  // a padding lane sees nothing
  for (Index i = 0; i < count; ++i) {
    const Span<Index> seen = reach(i);
    before[i] = static_cast<Real>(seen.begin - 1);
    end[i] = static_cast<Real>(seen.end);
  }
  for (Index j = first; j < tile.count; ++j) {
    const N key = static_cast<Real>(tile.first + j);
    for (Index lane = 0; lane < padded; lane += lanes) {
      store(space.seen.row(j) + lane,
            select(key > load(before + lane) && key < load(end + lane), N(1), N(0)));
    }
  }
  for (Index i = 0; is_masked && i < count; ++i) {
    const std::uint8_t* shown = Access::row(call.mask, {at.b, at.h, at.t + i}) + tile.first;
    for (Index j = 0; j < tile.count; ++j) space.seen.row(j)[i] *= shown[j] != 0 ? 1 : 0;
  }
  return first;
}

void QueryTile::draw_dropout(KeyTile tile) const {
  if (!call.dropout.active()) return;
  const DropoutMask mask = call.dropout;
  for (Index j = 0; j < tile.count; ++j) {
    const Bits column = static_cast<std::uint32_t>(tile.first + j);
    for (Index lane = 0; lane < padded; lane += lanes) {
      store(space.keep.row(j) + lane, mask.factor<N>(load(dropout_keys_ + lane), column));
    }
  }
}

void QueryTile::drop(KeyTile tile, Vectors weights) const {
  if (!call.dropout.active()) return;
  for (Index j = 0; j < tile.count; ++j) {
    for (Index lane = 0; lane < padded; lane += lanes) {
      store(weights.row(j) + lane, load(weights.row(j) + lane) * load(space.keep.row(j) + lane));
    }
  }
}

void QueryTile::start_backward(const AttentionGradients& gradients) const {
  read_rows(space.q, own_rows(call.q), count, call.width);
  read_rows(space.dy, own_rows(gradients.dy), count, call.value_width);
  transpose_in(space.dy_t, gradients.dy, call.value_width);
  fill_zeros(space.dq_t, call.width);
}

/// In f32, Δ is summed in the very order of a = dy·v. Where one key has all the weight, a − Δ is then exactly
/// zero, and not a rounding error that large scores would multiply.
void QueryTile::add_to_deltas(Real* deltas, const Rows& y) const {
  transpose_in(space.y_t, y, call.value_width);
  for (Index lane = 0; lane < padded; lane += lanes) {
    N total = load(deltas + lane);
    for (Index d = 0; d < call.value_width; ++d)
      total = multiply_add(load(space.y_t.row(d) + lane), load(space.dy_t.row(d) + lane), total);
    store(deltas + lane, total);
  }
}

void QueryTile::add_gradients(KeyTile tile, Vectors weights, Vectors d_products) const {
  const Vectors dk{space.dk.row(tile.first), space.dk.row_stride};
  const Vectors dv{space.dv.row(tile.first), space.dv.row_stride};
  space.products.add(dv, weights.scalars(), space.dy, tile.count, dv.row_stride, count);
  space.products.add(dk, d_products.scalars(), space.q, tile.count, dk.row_stride, count);
  space.products.add(space.dq_t, key_rows(call.k, tile).transposed(), d_products, call.width, padded,
                     tile.count);
}

}  // namespace tacet::kernels::TACET_TARGET
