// `pn_fir_tau` for one causal head, forward and backward, in plain loops. Read this file first.
//
// It needs nothing but the standard library, and tests/ops/plain_loops_test.cpp holds it to the real kernels.
// Those do the same steps on vectors and tensor cores. docs/guide/off-switch.md derives the formulas:
//
//   k̃_j = Σ_n taps_n·k_(j−n)                   `fir`: each key blends in the few before it
//   u_j = max(q·k̃_j/√D − τ, 0)                 `tau`: only a score above the threshold counts
//   m = max u,   Z = Σ u^p + 1e-12
//   y = m/(m + γ) · Σ (u_j^p / Z)·v_j          `pn`: the power chooses where to look, and the gate how much
//
// As in FlashAttention (Dao et al., arXiv 2205.14135), the T×T scores are never stored. Forward takes the
// keys a tile at a time and keeps three numbers for each query; backward computes each tile again from those.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace plain_loops {

using Vector = std::vector<double>;  // D numbers: one token's query, key or value
using Matrix = std::vector<Vector>;  // T tokens

struct Settings {
  double tau = 0;
  double p = 10;
  double gamma = 0.5;
  int taps = 7;
  double sigma = 2;
  int tile = 16;  // keys at a time; any size gives the same result
};

/// All that forward keeps of one query's row of scores.
struct RowState {
  double row_max = 0;  // m
  double row_sum = 0;  // Σ (u/m)^p. Dividing by m keeps every power at or below 1, so that none overflows.
  int argmax = -1;     // the first key to reach m; −1 while the row is dead (no score is above 0)
};

struct Output {
  Matrix y;
  std::vector<RowState> states;
};

struct Gradients {
  Matrix dq, dk, dv;
  double dtau = 0;
};

inline int length_of(const Matrix& x) { return static_cast<int>(x.size()); }
inline Matrix zeros_like(const Matrix& x) { return {x.size(), Vector(x[0].size(), 0)}; }

inline double dot(const Vector& a, const Vector& b) {
  double sum = 0;
  for (std::size_t d = 0; d < a.size(); ++d) sum += a[d] * b[d];
  return sum;
}

/// to += factor·x
inline void add_scaled(Vector& to, double factor, const Vector& x) {
  for (std::size_t d = 0; d < to.size(); ++d) to[d] += factor * x[d];
}

inline void scale(Vector& x, double factor) {
  for (double& each : x) each *= factor;
}

/// With direction 1 each token blends in those before it. The filter is linear, so its backward is the same
/// filter with direction −1.
inline Matrix fir(const Matrix& x, int direction, const Settings& settings) {
  const auto bell = [&](int n) { return std::exp(-n * n / (2 * settings.sigma * settings.sigma)); };
  double area = 0;
  for (int n = 0; n < settings.taps; ++n) area += bell(n);

  Matrix blended = zeros_like(x);
  for (int t = 0; t < length_of(x); ++t) {
    for (int n = 0; n < settings.taps; ++n) {
      const int from = t - direction * n;
      if (from >= 0 && from < length_of(x)) add_scaled(blended[t], bell(n) / area, x[from]);
    }
  }
  return blended;
}

/// u for query i and the tile of keys from `first` on. The query sees no key after its own.
inline Vector tile_of_scores(const Matrix& q, const Matrix& keys, int i, int first,
                             const Settings& settings) {
  Vector u;
  for (int j = first; j < first + settings.tile && j <= i; ++j)
    u.push_back(std::max(dot(q[i], keys[j]) / std::sqrt(q[i].size()) - settings.tau, 0.0));
  return u;
}

inline double gate(const RowState& state, const Settings& settings) {
  return state.row_max / (state.row_max + settings.gamma);
}

/// Z / m^p
inline double denominator(const RowState& state, const Settings& settings) {
  return state.row_sum + 1e-12 / std::pow(state.row_max, settings.p);
}

inline Output forward(const Matrix& q, const Matrix& k, const Matrix& v, const Settings& settings) {
  const Matrix keys = fir(k, 1, settings);
  Output out{zeros_like(v), std::vector<RowState>(q.size())};
  for (int i = 0; i < length_of(q); ++i) {
    RowState& state = out.states[i];
    Vector& y = out.y[i];
    for (int first = 0; first <= i; first += settings.tile) {
      // 1. The scores. A tile with none above the threshold is silent, and is skipped.
      const Vector u = tile_of_scores(q, keys, i, first, settings);
      const auto tile_max = std::max_element(u.begin(), u.end());
      if (*tile_max == 0) continue;

      // 2. The row's maximum. The sums so far were divided by the old one, so a new one rescales them.
      if (*tile_max > state.row_max) {
        const double rescale = std::pow(state.row_max / *tile_max, settings.p);
        state.row_sum *= rescale;
        scale(y, rescale);
        state.row_max = *tile_max;
        state.argmax = first + static_cast<int>(tile_max - u.begin());
      }

      for (std::size_t n = 0; n < u.size(); ++n) {
        const double summand = std::pow(u[n] / state.row_max, settings.p);  // 3. The unfinished weights,
        state.row_sum += summand;                                           // 4. their sum,
        add_scaled(y, summand, v[first + n]);                               // 5. and their mix of the values.
      }
    }
    // The division and the gate have waited for the whole row. A dead row stays exactly zero.
    if (state.argmax >= 0) scale(y, gate(state, settings) / denominator(state, settings));
  }
  return out;
}

/// With a_j = dy·v_j, and Δ = Σ w_j·a_j = dy·y:
///   du_j = p·u_j^(p−1)·(gate·a_j − Δ)/Z  +  [j = argmax]·Δ·γ/(m·(m + γ))
inline Gradients backward(const Matrix& q, const Matrix& k, const Matrix& v, const Output& out,
                          const Matrix& dy, const Settings& settings) {
  const Matrix keys = fir(k, 1, settings);
  Matrix d_keys = zeros_like(keys);
  Gradients d{zeros_like(q), {}, zeros_like(v)};
  for (int i = 0; i < length_of(q); ++i) {
    const RowState& state = out.states[i];
    if (state.argmax < 0) continue;  // a dead row has no gradient either
    const double m = state.row_max;
    const double g = gate(state, settings);
    const double z = denominator(state, settings);
    const double delta = dot(dy[i], out.y[i]);  // a sum over the whole row, known without a pass over it

    for (int first = 0; first <= i; first += settings.tile) {
      const Vector u = tile_of_scores(q, keys, i, first, settings);  // computed again
      for (int n = 0; n < static_cast<int>(u.size()); ++n) {
        if (u[n] == 0) continue;  // below the threshold, max(·, 0) passes no gradient
        const int j = first + n;
        const double r = u[n] / m;
        add_scaled(d.dv[j], g * std::pow(r, settings.p) / z, dy[i]);

        const double a = dot(dy[i], v[j]);
        double du = settings.p * std::pow(r, settings.p - 1) / m * (g * a - delta) / z;  // through the power
        if (j == state.argmax) du += delta * settings.gamma / (m * (m + settings.gamma));  // through the gate

        const double d_dot = du / std::sqrt(q[i].size());
        add_scaled(d.dq[i], d_dot, keys[j]);
        add_scaled(d_keys[j], d_dot, q[i]);
        d.dtau -= du;
      }
    }
  }
  d.dk = fir(d_keys, -1, settings);
  return d;
}

}  // namespace plain_loops
