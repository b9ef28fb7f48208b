#include "ops/formula/weights/general_path.h"

#include <algorithm>

#include "kernels/math/rows/formula.h"
#include "ops/checks.h"
#include "ops/dropout_mask.h"
#include "ops/elementwise.h"
#include "ops/formula/weights/programs.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::formula {
namespace {

/// Enough queries to give a card 32,768 threads, if their strips fit in half a gigabyte.
Index usual_chunk(const AttentionCall& call, const Program& program) {
  const Index heads = call.q.size(0) * call.heads();
  const Index queries =
      std::min<Index>(32768, (Index{1} << 27) / program.slots.lines(call.k.size(2))) / heads;
  return std::max<Index>(queries / 32 * 32, 32);
}

/// Some queries, the keys that any of them may see, and a program's memory for them.
struct QueryChunk {
  Index first, count;
  kernels::Span<Index> keys;
  kernels::formula::Slots slots;
  Tensor memory;  // [B, H, lines, count]

  Index key_count() const { return keys.end - keys.begin; }
  /// Of a tensor [·, ·, T, ·]. One whose T is 1 stands for all.
  Tensor own_queries(const Tensor& x) const { return x.size(2) > 1 ? slice(x, 2, first, count) : x; }
  Tensor own_keys(const Tensor& x, int axis = 2) const { return slice(x, axis, keys.begin, key_count()); }
  /// [B, H, keys or 1, queries]
  Tensor operator[](Place place) const {
    return slice(memory, 2, slots.first_line(place, key_count()),
                 place.kind == Place::strip ? key_count() : 1);
  }
};

class GeneralPath {
 public:
  GeneralPath(const AttentionCall& call, const RuleInputs& rule, Index chunk)
      : q_(contiguous(call.q)),
        k_(contiguous(repeat_heads(call.k, call.heads()))),
        v_(contiguous(repeat_heads(call.v, call.heads()))),
        shift_(rule.shift),
        rule_(rule),
        masking_(call.masking),
        dropout_(call.options.dropout),
        visible_(call.visibility()),
        chunk_(chunk) {
    if (!rule.threshold) return;
    const Tensor threshold = reshape(rule.threshold, {1, -1, 1, 1}) / rule.settings.scale;
    shift_ = shift_ ? shift_ + threshold : threshold;
  }

  std::vector<Tensor> inputs() const {
    return {q_, k_, v_, shift_, rule_.query_value, rule_.key_value, rule_.lag_values, masking_.score_bias};
  }

  Tensor forward() const {
    const NoRecording quiet;
    const Program& program = rule_.programs->forward;
    const Tensor y = zeros(q_.size(2), v_.size(3));
    each_chunk(program, {}, [&](const QueryChunk& chunk) {
      add_product(chunk.own_queries(y), transpose(chunk[program.weight]), chunk.own_keys(v_));
    });
    return y;
  }

  Gradients operator()(const Tensor& upstream) const {
    const Program& program = rule_.programs->backward;
    const Tensor dy = contiguous(cast(upstream, q_.dtype()));
    const auto if_given = [&](const Tensor& input, Index rows) {
      return input ? zeros(rows, input.size(3)) : Tensor();
    };
    const Tensor dq = if_given(q_, q_.size(2));
    const Tensor dk = if_given(k_, k_.size(2));
    const Tensor dv = if_given(v_, k_.size(2));
    const Tensor d_shift = if_given(shift_, q_.size(2));
    const Tensor d_query = if_given(rule_.query_value, q_.size(2));
    const Tensor d_key = if_given(rule_.key_value, k_.size(2));
    const Tensor d_lag = if_given(rule_.lag_values, std::ssize(program.d_lag_values));
    const Tensor d_biased = is_tracked(masking_.score_bias) ? zeros(q_.size(2), k_.size(2)) : Tensor();

    each_chunk(program, dy, [&](const QueryChunk& chunk) {
      add_product(chunk.own_keys(dv), chunk[program.weight], chunk.own_queries(dy));
      add_product(chunk.own_keys(dk), chunk[program.d_product], chunk.own_queries(q_));
      add_product(chunk.own_queries(dq), transpose(chunk[program.d_product]), chunk.own_keys(k_));
      if (d_biased)
        chunk.own_keys(chunk.own_queries(d_biased), 3)
            .assign(transpose(chunk[program.d_biased]) / rule_.settings.scale);
      if (d_shift) chunk.own_queries(d_shift).assign(transpose(chunk[program.d_shift]));
      each_place(program.d_query_values, [&](Index n, Place place) {
        chunk.own_queries(slice(d_query, 3, n, 1)).assign(transpose(chunk[place]));
      });
      each_place(program.d_key_values, [&](Index n, Place place) {
        const Tensor total = chunk.own_keys(slice(d_key, 3, n, 1));
        total.assign(total + sum(chunk[place], -1));
      });
      each_place(program.d_lag_values,
                 [&](Index n, Place place) { add_diagonals(slice(d_lag, 2, n, 1), chunk, chunk[place]); });
    });
    Gradients found{dq, dk, dv, d_shift, d_query, d_key, d_lag, d_biased};
    const std::vector<Tensor> given = inputs();
    for (std::size_t n = 0; n < found.size(); ++n)
      found[n] = is_tracked(given[n]) ? sum_to(found[n], given[n].shape()) : Tensor();
    return found;
  }

 private:
  Tensor zeros(Index rows, Index columns) const {
    return Tensor::zeros({q_.size(0), q_.size(1), rows, columns}, wide(q_.dtype()), q_.device());
  }
  /// The sum is kept in the wide type.
  static void add_product(const Tensor& total, const Tensor& pairs, const Tensor& x) {
    multiply_into(total, cast(pairs, x.dtype()), x, {}, true);
  }
  static void each_place(const std::vector<Place>& places, auto visit) {
    for (Index n = 0; n < std::ssize(places); ++n) {
      if (places[n]) visit(n, places[n]);
    }
  }

  void add_diagonals(const Tensor& table, const QueryChunk& chunk, const Tensor& pairs) const {
    const Tensor sums =
        slice(table, 3, chunk.first + k_.size(2) - chunk.keys.end, chunk.key_count() + chunk.count - 1);
    launch(sums.device(), sums.dtype(), {sums.size(0), sums.size(1), sums.size(3), 1, chunk.count},
           kernels::SumDiagonals{{}, rows(pairs), rows(sums), chunk.key_count(), chunk.count});
  }

  /// Runs the program for each chunk that sees a key, and then calls visit(chunk).
  void each_chunk(const Program& program, const Tensor& dy,
                  const std::function<void(const QueryChunk&)>& visit) const {
    const auto bytes = static_cast<Index>(program.code.size() * sizeof(program.code[0]));
    const Tensor code = Tensor::empty({bytes}, DType::u8, q_.device());
    backend(q_.device()).upload(code.data(), program.code.data(), bytes);
    // One block serves every chunk.
    const Index most_keys = std::min(k_.size(2), visible_.high - visible_.low + chunk_);
    const Tensor memory =
        Tensor::empty({q_.size(0), q_.size(1), program.slots.lines(most_keys), std::min(chunk_, q_.size(2))},
                      wide(q_.dtype()), q_.device());
    for (Index first = 0; first < q_.size(2); first += chunk_) {
      const Index count = std::min(chunk_, q_.size(2) - first);
      const QueryChunk chunk{first, count, visible_.reach(first, count), program.slots,
                             slice(memory, 3, 0, count)};
      if (chunk.key_count() <= 0) continue;
      fill_inputs(program, chunk, dy);
      interpret(program, code, chunk);
      visit(chunk);
    }
  }

  void fill_inputs(const Program& program, const QueryChunk& chunk, const Tensor& dy) const {
    if (program.product)
      multiply_into(chunk[program.product], chunk.own_keys(k_), transpose(chunk.own_queries(q_)));
    if (program.upstream)
      multiply_into(chunk[program.upstream], chunk.own_keys(v_), transpose(chunk.own_queries(dy)));
    if (program.score_bias)
      chunk[program.score_bias].assign(transpose(chunk.own_keys(chunk.own_queries(masking_.score_bias), 3)));
    if (program.shift) chunk[program.shift].assign(transpose(chunk.own_queries(shift_)));
    each_place(program.query_values, [&](Index n, Place place) {
      chunk[place].assign(transpose(chunk.own_queries(slice(rule_.query_value, 3, n, 1))));
    });
  }

  void interpret(const Program& program, const Tensor& code, const QueryChunk& chunk) const {
    const Index length = std::ssize(program.code);
    launch(q_.device(), wide(q_.dtype()),
           {q_.size(0), q_.size(1), chunk.count, 1, length * chunk.key_count()},
           kernels::InterpretQueries{.code = static_cast<const kernels::formula::Instruction*>(code.data()),
                                     .length = length,
                                     .slots = program.slots,
                                     .upstream = program.upstream,
                                     .weight = program.weight,
                                     .memory = rows(chunk.memory),
                                     .key_values = rows(rule_.key_value),
                                     .lag_values = rows(rule_.lag_values),
                                     .visible = {visible_, rows(masking_.mask), rows(masking_.documents)},
                                     .dropout = dropout_mask(dropout_, q_),
                                     .heads = q_.size(1),
                                     .first_query = chunk.first,
                                     .keys = chunk.keys});
  }

  Tensor q_, k_, v_, shift_;
  RuleInputs rule_;
  Masking masking_;
  Dropout dropout_;
  kernels::Visibility<Index> visible_;
  Index chunk_;
};

}  // namespace

Tensor attend_in_chunks(const AttentionCall& call, const RuleInputs& rule, std::optional<Index> chunk) {
  const GeneralPath run(call, rule, chunk.value_or(usual_chunk(call, rule.programs->backward)));
  return record(run.forward(), run.inputs(), run);
}

}  // namespace tacet::internal::formula
