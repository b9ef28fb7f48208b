#include "kernels/cpu/simd/delta_chunk.h"

namespace tacet::kernels::TACET_TARGET {
namespace {

void fill(Real* from, const Real* end, N value) {
  for (; from < end; from += lanes) store(from, value);
}

/// Multiplies each step's row by the fades up to its own, and leaves the product of all in `whole`.
void fade_since_start(Vectors faded, Vectors reads, Vectors fades, Index readers, Real* whole) {
  for (Index c = 0; c < fades.row_stride; c += lanes) {
    N since_start = 1;
    for (Index i = 0; i < chunk_steps; ++i) {
      since_start = since_start * load(fades.row(i) + c);
      for (Index r = i; r < readers; r += chunk_steps)
        store(faded.row(r) + c, load(reads.row(r) + c) * since_start);
    }
    store(whole + c, since_start);
  }
}

void fade_until_end(Vectors faded, Vectors keys, Vectors fades) {
  for (Index c = 0; c < fades.row_stride; c += lanes) {
    N until_end = 1;
    for (Index j = chunk_steps - 1; j >= 0; --j) {
      store(faded.row(j) + c, load(keys.row(j) + c) * until_end);
      until_end = until_end * load(fades.row(j) + c);
    }
  }
}

/// A fade that all channels share can be applied after the sum over them. The lanes hold the keys j.
void fade_pairs(Vectors pairs, Vectors fades, Index readers) {
  for (Index j = 0; j < chunk_steps; j += lanes) {
    const N places = N(static_cast<Real>(j)) + lane_numbers<Real>();
    N since_write = 1;
    for (Index i = j; i < chunk_steps; ++i) {
      since_write = select(places < N(static_cast<Real>(i)), since_write * N(fades.row(i)[0]), since_write);
      for (Index r = i; r < readers; r += chunk_steps)
        store(pairs.row(r) + j, load(pairs.row(r) + j) * since_write);
    }
  }
}

/// With a fade for each channel. The lanes hold the keys j of one channel. Step i fades those before it, and
/// then its readers meet them. Several steps go together, so that the keys pass through memory less often.
template <bool corrects>
void weigh_faded_pairs(Vectors pairs, Vectors reads, Vectors keys_t, Vectors fades, Index width) {
  constexpr Index together = 4;
  for (Index first = 0; first < chunk_steps; first += together) {
    for (Index j = 0; j < first + together; j += lanes) {
      const N places = N(static_cast<Real>(j - first)) + lane_numbers<Real>();
      N by_q[together] = {0, 0, 0, 0};
      N by_e[together] = {0, 0, 0, 0};
      for (Index c = 0; c < width; ++c) {
        N key = load(keys_t.row(c) + j);
#pragma GCC unroll 4
        for (Index n = 0; n < together; ++n) {
          key = select(places < N(static_cast<Real>(n)), key * N(fades.row(first + n)[c]), key);
          by_q[n] = multiply_add(reads.row(first + n)[c], key, by_q[n]);
          if (corrects) by_e[n] = multiply_add(reads.row(chunk_steps + first + n)[c], key, by_e[n]);
        }
        store(keys_t.row(c) + j, key);
      }
#pragma GCC unroll 4
      for (Index n = 0; n < together; ++n) {
        store(pairs.row(first + n) + j, by_q[n]);
        if (corrects) store(pairs.row(chunk_steps + first + n) + j, by_e[n]);
      }
    }
  }
}

}  // namespace

void scale_rows(Vectors x, const Real* factors, Index rows) {
  for (Index i = 0; i < rows; ++i) {
    const N factor = factors[i];
    for (Index c = 0; c < x.row_stride; c += lanes) store(x.row(i) + c, load(x.row(i) + c) * factor);
  }
}

Chunk::Chunk(const DeltaRule& rule, Shelf& shelf, Index ahead)
    : rule(rule),
      reads(shelf.take(readers, rule.key_width)),
      keys(shelf.take(chunk_steps, rule.key_width)),
      fades(shelf.take(chunk_steps, rule.key_width)),
      faded_reads(rule.fade ? shelf.take(readers, rule.key_width) : reads),
      faded_keys(rule.fade ? shelf.take(chunk_steps, rule.key_width) : keys),
      whole_fade(shelf.take(1, rule.key_width).data),
      pairs(shelf.take(readers, chunk_steps)),
      ahead_(ahead),
      keys_t_(shelf.take(rule.key_width, chunk_steps)) {}

void Chunk::copy_in(Vectors to, const WideRows& from, Index width) const {
  read_rows(to, factor_at(from, at, rule.dtype), count, width);
  fill(to.row(count), to.row(chunk_steps), 0);
  prefetch(from, width);
}

void Chunk::copy_out(const WideRows& to, Vectors from, Index width) const {
  if (!to) return;
  write_rows(factor_at(to, at, rule.dtype), from, count, width);
  prefetch(to, width);
}

/// The next chunk's rows then arrive during this one's products.
void Chunk::prefetch(const WideRows& rows, Index width) const {
  constexpr Index line = 64 / sizeof(Real);
  const Index first = at.t + ahead_;
  const Index steps = first >= 0 ? lesser(chunk_steps, rule.length - first) : 0;
  for (Index i = 0; i < steps; ++i) {
    const Real* row = Access::row(rows, {at.b, at.h, first + i});
    for (Index c = 0; c < width; c += line) __builtin_prefetch(row + c, 0, 2);
  }
}

void Chunk::load_from(At first) {
  at = first;
  count = lesser(chunk_steps, rule.length - first.t);
  copy_in(reads, rule.q, rule.key_width);
  if (rule.e) copy_in(from_row(reads, chunk_steps), rule.e, rule.key_width);
  copy_in(keys, rule.k, rule.key_width);
  transpose(keys_t_.data, chunk_steps, keys.data, keys.row_stride, chunk_steps, rule.key_width);
  if (rule.fade) {
    load_fades();
    fade_since_start(faded_reads, reads, fades, readers, whole_fade);
    fade_until_end(faded_keys, keys, fades);
  }
  if (rule.fade_step != 0) {
    const auto weigh = rule.e ? weigh_faded_pairs<true> : weigh_faded_pairs<false>;
    return weigh(pairs, reads, keys_t_, fades, rule.key_width);
  }
  set_product(pairs, reads.scalars(), keys_t_, readers, chunk_steps, rule.key_width);
  if (rule.fade) fade_pairs(pairs, fades, readers);
}

/// A number is repeated for every channel, so nearly all that follows serves both kinds of fade.
void Chunk::load_fades() {
  const Index copied = rule.fade_step != 0 ? count : 0;
  read_rows(fades, factor_at(rule.fade, at, rule.dtype), copied, rule.key_width);
  if (copied > 0) prefetch(rule.fade, rule.key_width);
  for (Index i = copied; i < chunk_steps; ++i) {
    const N fade = i < count ? *Access::row(rule.fade, {at.b, at.h, at.t + i}) : 1;
    fill(fades.row(i), fades.row(i + 1), fade);
  }
}

}  // namespace tacet::kernels::TACET_TARGET
