// Fused attention on the CPU, backward: recomputes each tile of weights from the saved rows.
// One worker owns a key head's dk and dv and adds the query tiles in order, so sums repeat bit for bit.
#include "kernels/cpu/simd/pairs.h"
#include "kernels/math/rule_table.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

template <class Rule>
class Backward {
 public:
  Backward(const Rule& rule, const QueryTile& queries, const AttentionGradients& gradients)
      : rule_(rule), queries_(queries), call_(queries.call), space_(queries.space), gradients_(gradients) {}

  void run() {
    queries_.start_backward(gradients_);
    if (!Rule::balances) queries_.add_to_deltas(deltas_, call_.y);
    if (!Rule::balances && call_.y_rest) queries_.add_to_deltas(deltas_, call_.y_rest);
    each_vector([&](Index lane, Lanes& own) {
      // A padding lane reads zeros. It must still be a valid row, since a key's gradient sums over lanes.
      own.state = read_row_state<Rule, N>([&](int place) { return queries_.read(call_.saved, lane, place); });
      own.state.row_max = max(own.state.row_max, N(Rule::lowest_max));
    });
    if constexpr (Rule::balances) each_loud_tile([&](KeyTile tile) { balance(tile); });
    each_vector([&](Index lane, Lanes& own) {
      own.saved = rule_.prepare_backward(own.state, delta(lane, own), own.sums);
    });

    each_loud_tile([&](KeyTile tile) {
      differentiate(tile);
      if (gradients_.d_biased) queries_.write_pairs(gradients_.d_biased, tile, space_.slopes);
      queries_.drop(tile, space_.scores);
      queries_.add_gradients(tile, space_.scores, space_.slopes);
    });

    queries_.transpose_out(gradients_.dq, space_.dq_t, call_.width);
    each_vector([&](Index lane, const Lanes& own) {
      queries_.write(gradients_.d_shift, lane, own.d_shift);
      queries_.write(gradients_.d_query_value, lane, own.sums.query);
      for (int i = 0; i < Rule::head_values; ++i)
        queries_.write(gradients_.d_head_values, lane, own.sums.head[i], i);
    });
  }

 private:
  /// What is kept for one vector of queries.
  struct Lanes {
    RowState<N> state;
    typename Rule::BackwardState saved;
    SearchSums<N> balance;
    RowGradients<N> sums;
    N d_shift;
  };

  void each_vector(auto visit) {
    for (Index lane = 0; lane < queries_.padded; lane += lanes) visit(lane, vectors_[lane / lanes]);
  }

  /// Visits each tile that is not silent, with its products in space.strip, its scores in space.scores and
  /// its a = dy·v in space.slopes.
  void each_loud_tile(auto visit) {
    queries_.each_key_tile([&](KeyTile tile) {
      if (!score(tile)) return;
      queries_.multiply_values(tile, space_.slopes);
      queries_.draw_dropout(tile);
      queries_.drop(tile, space_.slopes);
      visit(tile);
    });
  }

  /// Returns false for a silent tile.
  [[gnu::flatten]] bool score(KeyTile tile) {
    queries_.multiply(tile, space_.strip);
    const Index edge = queries_.mark_seen(tile);
    bool loud = !Rule::has_silence;
    each_vector([&](Index lane, [[maybe_unused]] const Lanes& own) {
      const Pairs<Rule> pair(rule_, queries_, tile, lane);
      [[maybe_unused]] const N tile_max =
          pair.score(space_.strip.data + lane, space_.scores.data + lane, space_.seen.data + lane, edge);
      if constexpr (Rule::has_silence) loud = loud || any(tile_max > rule_.quiet_level(own.state));
    });
    return loud;
  }

  [[gnu::flatten]] void balance(KeyTile tile) {
    each_vector([&](Index lane, Lanes& own) {
      SearchSums<N> sums = own.balance;
      for (Index j = 0; j < tile.count; ++j) {
        const N slope = rule_.slope(load(space_.scores.row(j) + lane), own.state);
        sums = {sums.weighted + slope * load(space_.slopes.row(j) + lane), sums.weights + slope};
      }
      own.balance = sums;
    });
  }

  N delta(Index lane, const Lanes& own) const {
    if (!Rule::balances) return load(deltas_ + lane);
    return select(own.balance.weights > 0, own.balance.weighted / own.balance.weights, N(0));
  }

  /// Turns scores into weights, and each a into the gradient of its product.
  [[gnu::flatten]] void differentiate(KeyTile tile) {
    each_vector([&](Index lane, Lanes& own) {
      const Real* dots = space_.strip.data;
      Real *scores = space_.scores.data, *slopes = space_.slopes.data, *d_key = space_.d_key.row(tile.first);
      const Pairs<Rule> pair(rule_, queries_, tile, lane);
      const Rule rule = rule_;  // copies stay in registers; the originals might be aliased by the stores
      const typename Rule::BackwardState saved = own.saved;
      RowGradients<N> sums = own.sums;
      N d_shift = 0;
      for (Index j = 0, at = lane; j < tile.count; ++j, at += query_tile) {
        const PairGradient<N> gradient =
            rule.backward(load(dots + at), load(scores + at), load(slopes + at), pair[j], saved, sums);
        store(scores + at, gradient.weight);
        store(slopes + at, gradient.d_dot);
        d_shift -= gradient.d_dot;
        if constexpr (Rule::reads_key) store(d_key + j * lanes, load(d_key + j * lanes) + gradient.d_key);
      }
      own.sums = sums;
      own.d_shift += d_shift;
    });
  }

  const Rule rule_;
  const QueryTile& queries_;
  const Attention& call_;
  const Workspace& space_;
  const AttentionGradients& gradients_;
  Lanes vectors_[query_vectors] = {};
  Real deltas_[query_tile] = {};
};

}  // namespace

void attend_backward(const Attention& call, const AttentionGradients& gradients, const BackwardPiece& piece,
                     void* scratch) {
  if (call.program != nullptr) return interpret_formula_backward(call, gradients, piece, scratch);
  const Workspace space(call, scratch);
  fill_zeros(space.dk, call.keys);
  fill_zeros(space.dv, call.keys);
  for (Index h = piece.key_head * call.group(); h < (piece.key_head + 1) * call.group(); ++h) {
    fill_zeros(space.d_key, call.keys);
    with_rule<N>(call.rule, [&]<class Rule>(Tag<Rule>) {
      if constexpr (has_backward<Rule>) {
        const Rule rule = rule_of_head<Rule>(call, space, h);
        for (Index first = piece.part * query_tile; first < call.queries; first += piece.parts * query_tile)
          Backward<Rule>(rule, QueryTile(call, space, piece.b, h, first), gradients).run();
      }
    });
    for (Index j = 0; piece.d_key_value && j < call.keys; ++j) {
      *Access::row(piece.d_key_value, {piece.b, h, j}) = lane_sum(load(space.d_key.row(j)));
    }
  }
  write_key_gradients(call, space, piece);
}

}  // namespace tacet::kernels::TACET_TARGET
