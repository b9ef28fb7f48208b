// The delta rule's backward pass on the CPU. It takes the spans from the last to the first, works out the
// state S before each of a span's chunks, and then goes back through them with dS, the gradient of the state:
//   dZ = (I + A)⁻ᵀ (Mᵀ dY + K̂ dS)
//   dQ̃ = dY Sᵀ,     dẼ = −dZ Sᵀ,     dM = dY Uᵀ,     dA = −dZ Uᵀ,     dK̂ = U dSᵀ
//   dS ← Diag(whole fade) dS + Q̃ᵀ dY − Ẽᵀ dZ
#include "kernels/cpu/simd/delta_chunk.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

/// A chunk with what its forward pass knew.
struct Replayed {
  Chunk chunk;
  Vectors u;        // [steps, Dv]
  Vectors state_t;  // [Dv, Dk]: before the chunk

  Replayed(const DeltaRule& rule, Shelf& shelf)
      : chunk(rule, shelf, -delta_span),
        u(shelf.take(chunk_steps, rule.value_width)),
        state_t(shelf.take(rule.value_width, rule.key_width)) {}
};

/// With null `fades` it only copies.
void fade_columns(Vectors to, Vectors from, const Real* fades, Index rows) {
  for (Index c = 0; c < from.row_stride; c += lanes) {
    const N fade = fades != nullptr ? load(fades + c) : N(1);
    for (Index i = 0; i < rows; ++i) store(to.row(i) + c, load(from.row(i) + c) * fade);
  }
}

void negate(Vectors steps) {
  for (Real* x = steps.data; x < steps.row(chunk_steps); x += lanes) store(x, -load(x));
}

/// From dY over K̂ dS to dY over dZ, for one vector of columns, starting with the last step.
void solve_for_dz(Vectors d_found, const Real* m, bool corrects, Index c) {
  const Real* a = m + chunk_steps * chunk_steps;
  N dz[chunk_steps];
#pragma GCC unroll 16
  for (Index j = 0; j < chunk_steps; ++j) dz[j] = load(d_found.row(chunk_steps + j) + c);
#pragma GCC unroll 16
  for (Index i = chunk_steps - 1; i >= 0; --i) {
    const N dy = load(d_found.row(i) + c);
#pragma GCC unroll 16
    for (Index j = 0; j <= i; ++j) dz[j] += N(m[i * chunk_steps + j]) * dy;
    store(d_found.row(chunk_steps + i) + c, dz[i]);
    if (!corrects) continue;
#pragma GCC unroll 16
    for (Index j = 0; j < i; ++j) dz[j] -= N(a[i * chunk_steps + j]) * dz[i];
  }
}

class DeltaBackward {
 public:
  DeltaBackward(const DeltaRule& rule, const DeltaGradients& gradients, Shelf& shelf)
      : rule_(rule),
        d_(gradients),
        span_{{rule, shelf}, {rule, shelf}, {rule, shelf}, {rule, shelf}},
        d_state_(shelf.take(dk_, dv_)),
        d_state_t_(shelf.take(dv_, dk_)),
        u_t_(shelf.take(dv_, chunk_steps)),
        d_found_(shelf.take(2 * chunk_steps, dv_)),
        d_reads_(shelf.take(2 * chunk_steps, dk_)),
        d_pairs_(shelf.take(2 * chunk_steps, chunk_steps)),
        d_keys_(shelf.take(chunk_steps, dk_)),
        d_fades_(shelf.take(chunk_steps, dk_)) {}

  void run(At head) {
    read_rows(d_state_, factor_at(d_.d_state, head, rule_.dtype), dk_, dv_);
    for (Index span = ceil_div(rule_.length, delta_span) - 1; span >= 0; --span) {
      const Index chunks = ceil_div(lesser(delta_span, rule_.length - span * delta_span), chunk_steps);
      replay({head.b, head.h, span}, chunks);
      for (Index n = chunks - 1; n >= 0; --n) run_chunk(span_[n]);
    }
    write_rows(factor_at(d_.d_state, head, rule_.dtype), d_state_, dk_, dv_);
  }

 private:
  /// U was kept, so of the forward pass only the state's update is done again.
  void replay(At span, Index chunks) {
    const Index padded = d_state_t_.row_stride;
    transpose(span_[0].state_t.data, padded, Access::row(rule_.saved, span), dv_, dk_, dv_);
    for (Index n = 0; n < chunks; ++n) {
      auto& [chunk, u, state_t] = span_[n];
      chunk.load_from({span.b, span.h, span.t * delta_span + n * chunk_steps});
      chunk.copy_in(u, rule_.u, dv_);
      if (n + 1 == chunks) break;
      const Vectors next = span_[n + 1].state_t;
      fade_columns(next, state_t, rule_.fade ? chunk.whole_fade : nullptr, dv_);
      add_product(next, u.scalars().transposed(), chunk.faded_keys, dv_, padded, chunk_steps);
    }
  }

  void run_chunk(const Replayed& step) {
    const Chunk& chunk = step.chunk;
    const Vectors dz = from_row(d_found_, chunk_steps);
    chunk.copy_in(d_found_, d_.dy, dv_);
    set_product(dz, chunk.faded_keys.scalars(), d_state_, chunk_steps, dz.row_stride, dk_);
    for (Index c = 0; c < dz.row_stride; c += lanes)
      solve_for_dz(d_found_, chunk.pairs.data, static_cast<bool>(rule_.e), c);
    chunk.copy_out(d_.dz, dz, dv_);
    if (rule_.e) negate(dz);

    transpose(u_t_.data, chunk_steps, step.u.data, step.u.row_stride, chunk_steps, dv_);
    transpose(d_state_t_.data, d_state_t_.row_stride, d_state_.data, d_state_.row_stride, dk_, dv_);
    set_product(d_reads_, d_found_.scalars(), step.state_t, chunk.readers, d_reads_.row_stride, dv_);
    set_product(d_pairs_, d_found_.scalars(), u_t_, chunk.readers, chunk_steps, dv_);
    set_product(d_keys_, step.u.scalars(), d_state_t_, chunk_steps, d_keys_.row_stride, dv_);
    for (Index c = 0; c < d_keys_.row_stride; c += lanes) back_through_pairs(step, c);
    chunk.copy_out(d_.dq, d_reads_, dk_);
    chunk.copy_out(d_.de, from_row(d_reads_, chunk_steps), dk_);
    chunk.copy_out(d_.dk, d_keys_, dk_);
    chunk.copy_out(d_.d_fade, d_fades_, dk_);

    if (rule_.fade) scale_rows(d_state_, chunk.whole_fade, dk_);
    add_product(d_state_, chunk.faded_reads.scalars().transposed(), d_found_, dk_, d_state_.row_stride,
                chunk.readers);
  }

  void back_through_pairs(const Replayed& step, Index c) const {
    if (rule_.fade) return rule_.e ? carry_keys<true, true>(step, c) : carry_keys<true, false>(step, c);
    return rule_.e ? carry_keys<false, true>(step, c) : carry_keys<false, false>(step, c);
  }

  /// From dQ̃, dẼ, dK̂, dM and dA to the gradients of q, e, k and the fades, for one vector of key channels.
  /// It carries each key forward through the fades, and then that key's gradient back through them. The
  /// state is carried like one more key, which is 1 before the first step.
  template <bool fades, bool corrects>
  [[gnu::noinline]] void carry_keys(const Replayed& step, Index c) const {
    const Chunk& chunk = step.chunk;
    const Real* dm = d_pairs_.data;
    const Real* da = dm + chunk_steps * chunk_steps;
    const Index stride = d_keys_.row_stride;  // of every matrix here
    const auto at = [c, stride](Vectors x, Index row) { return x.data + row * stride + c; };
    const Vectors reads = chunk.reads, keys = chunk.keys, fade_rows = chunk.fades;
    const Vectors d_reads = d_reads_, d_keys = d_keys_, d_fades = d_fades_;

    N carried[chunk_steps][chunk_steps];  // [i][j]: key j after step i
    N one_before[chunk_steps];            // the state's key before step i
    N d_one_by_read[chunk_steps];
    N one = 1;
#pragma GCC unroll 16
    for (Index i = 0; i < chunk_steps; ++i) {
      const N fade = fades ? load(at(fade_rows, i)) : N(1);
      N dq = load(at(d_reads, i));
      N de = corrects ? load(at(d_reads, chunk_steps + i)) : N(0);
      d_one_by_read[i] = dq * load(at(reads, i));
      if (corrects) d_one_by_read[i] += de * load(at(reads, chunk_steps + i));
      one_before[i] = one;
      one = one * fade;
      carried[i][i] = load(at(keys, i));
      dq = dq * one + N(dm[i * chunk_steps + i]) * carried[i][i];
      de = de * one;
#pragma GCC unroll 16
      for (Index j = 0; j < i; ++j) {
        carried[i][j] = carried[i - 1][j] * fade;
        dq += N(dm[i * chunk_steps + j]) * carried[i][j];
        if (corrects) de += N(da[i * chunk_steps + j]) * carried[i][j];
      }
      store(at(d_reads, i), dq);
      if (corrects) store(at(d_reads, chunk_steps + i), de);
    }

    N d_one = fades && d_.d_fade ? d_whole_fade(step, c) : N(0);
    N d_carried[chunk_steps];
#pragma GCC unroll 16
    for (Index j = 0; j < chunk_steps; ++j) d_carried[j] = load(at(d_keys, j));
#pragma GCC unroll 16
    for (Index i = chunk_steps - 1; i >= 0; --i) {
      const N fade = fades ? load(at(fade_rows, i)) : N(1);
      const N q = load(at(reads, i));
      const N e = corrects ? load(at(reads, chunk_steps + i)) : N(0);
      store(at(d_keys, i), d_carried[i] + N(dm[i * chunk_steps + i]) * q);
      d_one += d_one_by_read[i];
      N d_fade = d_one * one_before[i];
      d_one = d_one * fade;
#pragma GCC unroll 16
      for (Index j = 0; j < i; ++j) {
        d_carried[j] += N(dm[i * chunk_steps + j]) * q;
        if (corrects) d_carried[j] += N(da[i * chunk_steps + j]) * e;
        d_fade += d_carried[j] * carried[i - 1][j];
        d_carried[j] = d_carried[j] * fade;
      }
      if (fades) store(at(d_fades, i), d_fade);
    }
  }

  /// The sums of the rows of S ⊙ dS. Four sums side by side hide the latency of one.
  N d_whole_fade(const Replayed& step, Index c) const {
    N sums[4] = {0, 0, 0, 0};
    for (Index first = 0; first < dv_; first += 4) {
#pragma GCC unroll 4
      for (Index n = 0; n < 4; ++n) {
        if (first + n < dv_)
          sums[n] += load(step.state_t.row(first + n) + c) * load(d_state_t_.row(first + n) + c);
      }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  const DeltaRule& rule_;
  const DeltaGradients& d_;
  const Index dk_ = rule_.key_width, dv_ = rule_.value_width;
  Replayed span_[delta_span / chunk_steps];
  Vectors d_state_, d_state_t_;  // [Dk, Dv] and [Dv, Dk]
  Vectors u_t_;                  // [Dv, steps]
  Vectors d_found_;              // dY over −dZ: the gradients of what q and e found
  Vectors d_reads_;              // dQ̃ over dẼ, and then dQ over dE
  Vectors d_pairs_;              // dM over dA
  Vectors d_keys_;               // dK̂, and then dK
  Vectors d_fades_;
};

}  // namespace

std::size_t delta_backward(const DeltaRule& rule, const DeltaGradients& gradients, At head, void* scratch) {
  Shelf shelf(scratch);
  DeltaBackward pass(rule, gradients, shelf);
  if (scratch != nullptr) pass.run(head);
  return shelf.bytes();
}

}  // namespace tacet::kernels::TACET_TARGET
