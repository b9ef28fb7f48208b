// A user's formula on the CPU. The products are those of the hand-written rules. Between them an interpreter
// works on the whole rows of one tile of queries, so a formula may look along a row as often as it likes.
#include <algorithm>
#include <cstring>

#include "kernels/cpu/simd/tiles.h"
#include "kernels/math/formula/program.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

using formula::Place;
static_assert(key_tile % formula::chunk_keys == 0);

struct VectorLanes {
  using N = TACET_TARGET::N;
  static constexpr int together = lanes == 1 ? 1 : std::min<int>(query_vectors, 4);
  Index padded;  // the last group may go past these queries, and works there on whatever it finds

  static N load(const Real* from) { return TACET_TARGET::load(from); }
  static void store(Real* to, N x) { TACET_TARGET::store(to, x); }
  void each_group(auto visit) const {
    for (Index first = 0; first < padded; first += together * lanes) visit(first);
  }
  static void each(Index first, auto visit) {
#pragma GCC unroll 4
    for (int n = 0; n < together; ++n) visit(n, first + n * lanes);
  }
};

class FormulaTile {
 public:
  explicit FormulaTile(const QueryTile& queries)
      : queries_(queries), call_(queries.call), space_(queries.space), program_(*call_.program) {}

  void forward() {
    run_program();
    fill_zeros(space_.y_t, call_.value_width);
    queries_.each_key_tile([&](KeyTile tile) { queries_.add_values(tile, dropped_weights(tile)); });
    queries_.transpose_out(call_.y, space_.y_t, call_.value_width);
  }

  void backward(const AttentionGradients& gradients, const BackwardPiece& piece) {
    queries_.start_backward(gradients);
    run_program();
    queries_.each_key_tile([&](KeyTile tile) {
      if (gradients.d_biased) queries_.write_pairs(gradients.d_biased, tile, strip(program_.d_biased, tile));
      if (piece.d_key_value) add_key_gradients(piece.d_key_value, tile);
      if (piece.d_lag_values) add_lag_gradients(piece.d_lag_values, tile);
      queries_.add_gradients(tile, dropped_weights(tile), strip(program_.d_product, tile));
    });
    queries_.transpose_out(gradients.dq, space_.dq_t, call_.width);
    for (Index lane = 0; lane < queries_.padded; lane += lanes) {
      queries_.write(gradients.d_shift, lane, load(row(program_.d_shift) + lane));
      for (Index n = 0; n < std::ssize(program_.d_query_values); ++n)
        queries_.write(gradients.d_query_value, lane, load(row(program_.d_query_values[n]) + lane), n);
    }
  }

 private:
  Index keys() const { return greater(queries_.end_key - queries_.first_key, 0); }
  /// The entry of the first query and this key in a table by lag.
  Index lag_entry(Index key) const { return queries_.at.t - key + call_.keys - 1; }
  Real* row(Place place) const { return space_.slots.row(place.index); }
  Vectors strip(Place place, KeyTile tile) const {
    const Index line = program_.slots.first_line(place, keys()) + tile.first - queries_.first_key;
    return {space_.slots.row(line), query_tile};
  }

  void run_program() {
    for (Index lane = 0; lane < queries_.padded; lane += lanes) {
      if (program_.shift) store(row(program_.shift) + lane, queries_.shift(lane));
      for (Index n = 0; n < std::ssize(program_.query_values); ++n) {
        if (const Place place = program_.query_values[n])
          store(row(place) + lane, queries_.read(call_.query_value, lane, n));
      }
    }
    queries_.each_key_tile([&](KeyTile tile) {
      fill_inputs(tile);
      list_chunks(tile);
    });
    interpret();
  }

  void fill_inputs(KeyTile tile) const {
    if (program_.product) queries_.multiply_keys(tile, strip(program_.product, tile));
    if (program_.score_bias) queries_.read_pairs(strip(program_.score_bias, tile), call_.score_bias, tile);
    if (!program_.upstream) return;
    const Vectors upstream = strip(program_.upstream, tile);
    queries_.multiply_values(tile, upstream);
    queries_.draw_dropout(tile);
    queries_.drop(tile, upstream);
  }

  /// Only a chunk that some query does not see whole needs its part of the strip `seen`.
  void list_chunks(KeyTile tile) {
    const Index edge = queries_.mark_seen(tile);
    const Vectors seen = strip({Place::strip, formula::strip_of_seen}, tile);
    for (Index first = 0; first < tile.count; first += formula::chunk_keys) {
      const Index end = lesser(first + formula::chunk_keys, tile.count);
      space_.chunks[chunks_++] = {tile.first + first - queries_.first_key, end - first, end <= edge};
      for (Index j = first; end > edge && j < end; ++j) {
        for (Index lane = 0; lane < queries_.padded; lane += lanes)
          store(seen.row(j) + lane, j < edge ? N(1) : load(space_.seen.row(j) + lane));
      }
    }
  }

  [[gnu::flatten, gnu::noinline]] void interpret() const {
    const At& at = queries_.at;
    formula::Frame<Real> frame{program_.slots, keys(), {space_.slots.data, query_tile}};
    if (call_.key_value)
      frame.key_values = {Access::row(call_.key_value, {at.b, at.h, queries_.first_key}),
                          call_.key_value.t_stride};
    if (call_.lag_values)
      frame.lag_values = {Access::row(call_.lag_values, {0, at.h}) + lag_entry(queries_.first_key),
                          call_.lag_values.t_stride};
    formula::interpret(program_.code.data(), std::ssize(program_.code), VectorLanes{queries_.padded}, frame,
                       chunks_, [&](Index n) { return space_.chunks[n]; });
  }

  Vectors dropped_weights(KeyTile tile) const {
    const Vectors weights = strip(program_.weight, tile);
    queries_.draw_dropout(tile);
    queries_.drop(tile, weights);
    return weights;
  }

  void add_key_gradients(const WideRows& sums, KeyTile tile) const {
    for (Index n = 0; n < std::ssize(program_.d_key_values); ++n) {
      if (!program_.d_key_values[n]) continue;
      const Vectors gradient = strip(program_.d_key_values[n], tile);
      for (Index j = 0; j < tile.count; ++j) {
        N total = 0;
        for (Index lane = 0; lane < queries_.padded; lane += lanes) total += load(gradient.row(j) + lane);
        Access::row(sums, {queries_.at.b, queries_.at.h, tile.first + j})[n] += lane_sum(total);
      }
    }
  }

  /// Neighbouring keys add to vectors that overlap, and a load that overlaps a recent store must wait for it.
  /// So the keys are taken a vector's length apart.
  void add_lag_gradients(const WideRows& sums, KeyTile tile) const {
    for (Index n = 0; n < std::ssize(program_.d_lag_values); ++n) {
      if (!program_.d_lag_values[n]) continue;
      const Vectors gradient = strip(program_.d_lag_values[n], tile);
      Real* table = Access::row(sums, {queries_.at.b, queries_.at.h, n}) + lag_entry(tile.first);
      for (Index start = 0; start < lanes; ++start) {
        for (Index j = start; j < tile.count; j += lanes) {
          for (Index lane = 0; lane < queries_.padded; lane += lanes)
            store(table + lane - j, load(table + lane - j) + load(gradient.row(j) + lane));
        }
      }
    }
  }

  const QueryTile& queries_;
  const Attention& call_;
  const Workspace& space_;
  const formula::Program& program_;
  Index chunks_ = 0;
};

/// One head's `count` packed numbers.
void clear_head(const WideRows& sums, Index b, Index h, Index count) {
  if (sums) std::memset(Access::row(sums, {b, h}), 0, count * sizeof(Real));
}

}  // namespace

void interpret_formula(const Attention& call, Index b, Index h, Index part, Index parts, void* scratch) {
  const Workspace space(call, scratch);
  for (Index first = part * query_tile; first < call.queries; first += parts * query_tile)
    FormulaTile(QueryTile(call, space, b, h, first)).forward();
}

void interpret_formula_backward(const Attention& call, const AttentionGradients& gradients,
                                const BackwardPiece& piece, void* scratch) {
  const Workspace space(call, scratch);
  const Index lags = formula::lag_entries(call.queries, call.keys);
  fill_zeros(space.dk, call.keys);
  fill_zeros(space.dv, call.keys);
  for (Index h = piece.key_head * call.group(); h < (piece.key_head + 1) * call.group(); ++h) {
    clear_head(piece.d_key_value, piece.b, h, call.keys * std::ssize(call.program->d_key_values));
    clear_head(piece.d_lag_values, piece.b, h, lags * std::ssize(call.program->d_lag_values));
    for (Index first = piece.part * query_tile; first < call.queries; first += piece.parts * query_tile)
      FormulaTile(QueryTile(call, space, piece.b, h, first)).backward(gradients, piece);
  }
  write_key_gradients(call, space, piece);
}

}  // namespace tacet::kernels::TACET_TARGET
