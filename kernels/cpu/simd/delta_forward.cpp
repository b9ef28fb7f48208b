// The delta rule's forward pass on the CPU. For each chunk, which begins with the state S:
//   U = (I + A)⁻¹ (Z − Ẽ S),      Y = Q̃ S + M U,      S ← Diag(whole fade) S + K̂ᵀ U
#include "kernels/cpu/simd/delta_chunk.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

/// From Z to U, for one vector of columns. As soon as a write is known, every later one is corrected by it.
void solve_for_writes(Vectors writes, Vectors found, const Real* a, Index c) {
  N u[chunk_steps];
#pragma GCC unroll 16
  for (Index i = 0; i < chunk_steps; ++i) u[i] = load(writes.row(i) + c) - load(found.row(i) + c);
#pragma GCC unroll 16
  for (Index j = 0; j < chunk_steps; ++j) {
    store(writes.row(j) + c, u[j]);
#pragma GCC unroll 16
    for (Index i = j + 1; i < chunk_steps; ++i) u[i] -= N(a[i * chunk_steps + j]) * u[j];
  }
}

/// Adds M U to one vector of columns.
void add_own_writes(Vectors found, const Real* m, Vectors writes, Index c) {
  N u[chunk_steps];
#pragma GCC unroll 16
  for (Index i = 0; i < chunk_steps; ++i) {
    u[i] = load(writes.row(i) + c);
    N y = load(found.row(i) + c);
#pragma GCC unroll 16
    for (Index j = 0; j <= i; ++j) y += N(m[i * chunk_steps + j]) * u[j];
    store(found.row(i) + c, y);
  }
}

class DeltaForward {
 public:
  DeltaForward(const DeltaRule& rule, Shelf& shelf)
      : rule_(rule),
        chunk_(rule, shelf, chunk_steps),
        state_(shelf.take(rule.key_width, rule.value_width)),
        found_(shelf.take(chunk_.readers, rule.value_width)),
        u_(shelf.take(chunk_steps, rule.value_width)) {}

  void run(At head) {
    read_rows(state_, factor_at(rule_.state, head, rule_.dtype), rule_.key_width, rule_.value_width);
    for (At at = head; at.t < rule_.length; at.t += chunk_steps) {
      if (rule_.saved && at.t % delta_span == 0) save_state({at.b, at.h, at.t / delta_span});
      run_chunk(at);
    }
    write_rows(factor_at(rule_.state, head, rule_.dtype), state_, rule_.key_width, rule_.value_width);
  }

 private:
  void save_state(At span) const {
    const WideRows saved{Access::row(rule_.saved, span), 0, 0, rule_.value_width};
    write_rows(factor_at(saved, {}, rule_.dtype), state_, rule_.key_width, rule_.value_width);
  }

  void run_chunk(At at) {
    const Index padded = state_.row_stride;
    chunk_.load_from(at);
    chunk_.copy_in(u_, rule_.z, rule_.value_width);
    set_product(found_, chunk_.faded_reads.scalars(), state_, chunk_.readers, padded, rule_.key_width);
    for (Index c = 0; c < padded; c += lanes) {
      if (rule_.e) solve_for_writes(u_, from_row(found_, chunk_steps), chunk_.pairs.row(chunk_steps), c);
      add_own_writes(found_, chunk_.pairs.data, u_, c);
    }
    chunk_.copy_out(rule_.y, found_, rule_.value_width);
    if (rule_.e) chunk_.copy_out(rule_.u, u_, rule_.value_width);

    if (rule_.fade) scale_rows(state_, chunk_.whole_fade, rule_.key_width);
    add_product(state_, chunk_.faded_keys.scalars().transposed(), u_, rule_.key_width, padded, chunk_steps);
  }

  const DeltaRule& rule_;
  Chunk chunk_;
  Vectors state_;  // [Dk, Dv]
  Vectors found_;  // [readers, Dv]: Q̃ S, which becomes Y, over Ẽ S
  Vectors u_;      // [steps, Dv]: Z, which becomes U
};

}  // namespace

std::size_t delta_forward(const DeltaRule& rule, At head, void* scratch) {
  Shelf shelf(scratch);
  DeltaForward pass(rule, shelf);
  if (scratch != nullptr) pass.run(head);
  return shelf.bytes();
}

}  // namespace tacet::kernels::TACET_TARGET
