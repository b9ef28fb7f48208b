// α-entmax, and sparsemax, its case α = 2.
//   w_j = max((α − 1)·s_j − θ, 0)^n,   n = 1/(α − 1),   θ such that the row sums to 1
#pragma once

#include "kernels/math/rules/softmax.h"

namespace tacet::kernels {

/// Writes the weight as r^n with r = 1 + (s − peak − t)/n, and searches for t ≥ 0, kept in row.mark.
/// `usual` is α = 1.5 or 2, where no logarithm is needed.
template <class N, bool usual>
struct Threshold : RuleTraits {
  static constexpr bool rescales = false, searches = true, balances = true, has_silence = true;
  static bool fits(const Settings& settings) {
    return usual ? settings.option[0] == 1.5 || settings.option[0] == 2 : settings.option[0] > 1;
  }

  N scale, over_n, n;
  TACET_INLINE explicit Threshold(const Settings& settings)
      : scale(settings.scale), over_n(settings.option[0] - 1), n(1 / over_n) {}

  TACET_INLINE N score(N dot, const Pair<N>&) const { return dot * scale; }
  TACET_INLINE Probe<N> probe(N s, const Pair<N>&, const Row<N>& row) const {
    return {slope(s, row) * (1 + rise(s, row)), slope(s, row)};
  }
  /// Newton's method on the n-norm of r. That norm is convex and nearly straight in t, so from t = 0 the
  /// steps never overshoot and need no bracket. A row that has settled stays put, whatever its neighbours do.
  TACET_INLINE N refine(Row<N>& row, const Probe<N>& sums, N pending) const {
    const N step = -n * sums.first * expm1(-over_n * log(sums.first)) / sums.second;
    const N taken = select(pending > 0 && sums.second > 0, step, N(0));
    row.mark = row.mark + taken;
    return taken - by_precision<N>(2e-4, 1e-11);
  }
  TACET_INLINE N quiet_level(const Row<N>& row) const {
    return row.peak + (row.mark - n) - abs(row.peak) * by_precision<N>(1e-6, 1e-14);  // less its own rounding
  }
  TACET_INLINE Term<N> term(N s, const Pair<N>& pair, const Row<N>& row) const {
    const N mass = probe(s, pair, row).first;
    return {mass, mass};
  }
  TACET_INLINE N finish(const Row<N>& row) const { return select(row.total > 0, 1 / row.total, N(0)); }

  struct Memo {
    Row<N> row;
    N share, delta;
  };
  TACET_INLINE Memo recall(const Row<N>& row, N delta, RowGradients<N>&) const {
    return {row, finish(row), delta};
  }
  /// ds_j = r_j^(n−1)·(a_j − Δ), where Δ is the mean of a under those same slopes.
  TACET_INLINE Flow<N> backward(N, N s, N a, const Pair<N>& pair, const Memo& memo, RowGradients<N>&) const {
    return {probe(s, pair, memo.row).first * memo.share, slope(s, memo.row) * (a - memo.delta) * scale};
  }

  /// r − 1
  TACET_INLINE N rise(N s, const Row<N>& row) const { return (s - row.peak - row.mark) * over_n; }
  /// r^(n−1), and 0 outside the support.
  TACET_INLINE N slope(N s, const Row<N>& row) const {
    const N x = rise(s, row);
    return select(x > -1, usual ? 1 + (n - 1) * x : exp((n - 1) * log1p(x)), N(0));
  }
};

struct EntmaxFamily : BaseTraits {
  static bool ignores_shift(const Settings&) { return true; }
  template <class N>
  using Rules = List<Threshold<N, true>, Threshold<N, false>, Softmax<N, false>>;

  /// Bisection finds θ. One Newton step on top of it changes no value, but carries θ's gradient.
  template <class M>
  static M plain(const Scores<M>& in) {
    const double alpha = in.settings.option[0];
    if (alpha == 1) return plain_softmax(in);
    const M shown = where(in.seen > 0, (alpha - 1) * in.s, hidden_score);
    const M z = shown - detach(amax(shown, -1)), fixed = detach(z);
    const auto raised = [&](const M& x, double power) {
      const M inside = in.seen * (x > 0);
      return inside * pow(where(inside, x, 1), power);
    };
    const double n = 1 / (alpha - 1);
    M theta = amax(fixed, -1) - 1;
    for (int halving = 1; halving <= (z.dtype() == DType::f64 ? 52 : 24); ++halving) {
      const M higher = theta + std::ldexp(1.0, -halving);
      theta = where(sum(raised(fixed - higher, n), -1) > 1, higher, theta);
    }
    const M slope = n * sum(raised(fixed - theta, n - 1), -1);
    const M excess = sum(raised(z - theta, n), -1) - 1;
    return raised(z - theta - excess / where(slope > 0, slope, 1), n);
  }
};

struct Entmax : EntmaxFamily {
  static constexpr std::string_view name = "entmax", summary = "sparse weights that sum to 1";
  static constexpr BaseOption options[] = {{"alpha", 1.5, 1, 2, "1 is softmax, 2 is sparsemax"}};
};

struct Sparsemax : EntmaxFamily {
  static constexpr std::string_view name = "sparsemax", summary = "entmax with alpha = 2";
  static void settle(Settings& settings) { settings.option[0] = 2; }
};

}  // namespace tacet::kernels
