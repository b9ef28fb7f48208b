// Fused attention on the CPU, forward: the skeleton that kernels/math/rule.h describes.
#include "kernels/cpu/simd/pairs.h"
#include "kernels/math/rule_table.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

template <class Rule>
class Forward {
 public:
  Forward(const Rule& rule, const QueryTile& queries)
      : rule_(rule), queries_(queries), space_(queries.space) {}

  void run() {
    const Attention& call = queries_.call;
    for (RowState<N>& state : states_) state = first_row_state<Rule, N>();
    fill_zeros(space_.y_t, call.value_width);
    if constexpr (Rule::searches) search();
    queries_.each_key_tile([&](KeyTile tile) {
      if (!(Rule::searches ? is_loud(tile) : score(tile))) return;
      weigh(tile);
      queries_.draw_dropout(tile);
      queries_.drop(tile, scores(tile));
      queries_.add_values(tile, scores(tile));
    });
    each_vector([&](Index lane, const RowState<N>& state) {
      scale_output(lane, rule_.finish(state));
      write_row_state<Rule>(state, [&](int place, N x) { queries_.write(call.saved, lane, x, place); });
    });
    queries_.transpose_out(call.y, space_.y_t, call.value_width, call.y_rest);
  }

 private:
  void each_vector(auto visit) {
    for (Index lane = 0; lane < queries_.padded; lane += lanes) visit(lane, states_[lane / lanes]);
  }
  /// A search keeps whole rows of scores, so that its passes need no second product.
  Vectors scores(KeyTile tile) const {
    return Rule::searches ? Vectors{space_.strip.row(tile.first), query_tile} : space_.scores;
  }
  Pairs<Rule> pairs(KeyTile tile, Index lane) const { return {rule_, queries_, tile, lane}; }

  void scale_output(Index lane, N factor) const {
    for (Index d = 0; d < queries_.call.value_width; ++d)
      store(space_.y_t.row(d) + lane, load(space_.y_t.row(d) + lane) * factor);
  }

  /// Turns products into scores and raises the rows' maxima. Returns false for a silent tile.
  [[gnu::flatten]] bool score(KeyTile tile) {
    queries_.multiply(tile, scores(tile));
    const Index edge = queries_.mark_seen(tile);
    bool loud = !Rule::has_silence;
    each_vector([&](Index lane, RowState<N>& state) {
      Real* column = scores(tile).data + lane;
      const Pairs<Rule> pair = pairs(tile, lane);
      const N tile_max = pair.score(column, column, space_.seen.data + lane, edge);
      if constexpr (Rule::has_silence) loud = loud || any(tile_max > rule_.quiet_level(state));
      if (!any(tile_max > state.row_max)) return;
      if constexpr (Rule::tracks_argmax) {
        N place = 0;
        for (Index j = tile.count - 1; j >= 0; --j)
          place = select(load(column + j * query_tile) == tile_max, pair[j].index, place);
        state.argmax = select(tile_max > state.row_max, place, state.argmax);
      }
      if constexpr (Rule::rescales) {
        if (tile.first > queries_.first_key) {
          const N factor = select(tile_max > state.row_max, rule_.rescale(state.row_max, tile_max), N(1));
          state.row_sum = state.row_sum * factor;
          scale_output(lane, factor);
        }
      }
      state.row_max = max(state.row_max, tile_max);
    });
    return loud;
  }

  /// Turns scores into weights, which `finish` has yet to normalise.
  [[gnu::flatten]] void weigh(KeyTile tile) {
    each_vector([&](Index lane, RowState<N>& state) {
      Real* column = scores(tile).data + lane;
      const Pairs<Rule> pair = pairs(tile, lane);
      const Rule rule = rule_;  // copies stay in registers; the originals might be aliased by the stores
      const RowState<N> before = state;
      N tile_sum = 0;
      for (Index j = 0; j < tile.count; ++j) {
        const Term<N> term = rule.term(load(column + j * query_tile), pair[j], before);
        store(column + j * query_tile, term.weight);
        tile_sum += term.summand;
      }
      state.row_sum += tile_sum;
    });
  }

  [[gnu::flatten]] void search() {
    queries_.each_key_tile([&](KeyTile tile) { score(tile); });
    each_vector([&](Index lane, RowState<N>& state) {
      N pending = 1;
      for (int pass = 0; pass < Rule::most_passes && any(pending > 0); ++pass) {
        SearchSums<N> sums{0, 0};
        queries_.each_key_tile([&](KeyTile tile) {
          const Pairs<Rule> pair = pairs(tile, lane);
          for (Index j = 0; j < tile.count; ++j) {
            const SearchSums<N> terms = rule_.search_terms(load(scores(tile).row(j) + lane), pair[j], state);
            sums = {sums.weighted + terms.weighted, sums.weights + terms.weights};
          }
        });
        pending = rule_.refine(state, sums, pending);
      }
    });
  }

  bool is_loud(KeyTile tile) {
    bool loud = !Rule::has_silence;
    if constexpr (Rule::has_silence) {
      each_vector([&](Index lane, const RowState<N>& state) {
        const N level = rule_.quiet_level(state);
        for (Index j = 0; j < tile.count && !loud; ++j) loud = any(load(scores(tile).row(j) + lane) > level);
      });
    }
    return loud;
  }

  const Rule rule_;
  const QueryTile& queries_;
  const Workspace& space_;
  RowState<N> states_[query_vectors];
};

}  // namespace

void attend(const Attention& call, Index b, Index h, Index part, Index parts, void* scratch) {
  if (call.program != nullptr) return interpret_formula(call, b, h, part, parts, scratch);
  const Workspace space(call, scratch);
  with_rule<N>(call.rule, [&]<class Rule>(Tag<Rule>) {
    const Rule rule = rule_of_head<Rule>(call, space, h);
    for (Index first = part * query_tile; first < call.queries; first += parts * query_tile) {
      Forward<Rule>(rule, QueryTile(call, space, b, h, first)).run();
    }
  });
}

}  // namespace tacet::kernels::TACET_TARGET
