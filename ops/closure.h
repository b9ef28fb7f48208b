// O-closure: the pieces of a transformer, changed so that a zero token stays zero and moves no other.
// Tokens are the rows of h: [..., T, width]. Gradients flow through presence too.
#pragma once

#include <functional>

#include "engine/tape.h"

namespace tacet {

inline constexpr double default_presence_floor = 1e-6;

/// p = |h|² / (floor + |h|²), shaped [..., T, 1]: 0 for a zero token, and nearly 1 for any other.
Tensor presence(const Tensor& h, double floor = default_presence_floor);

/// OInject: h + p(h)·added, for an added embedding such as position.
Tensor o_inject(const Tensor& h, const Tensor& added, double floor = default_presence_floor);

/// ONorm: p(h)·layer_norm(h).
Tensor o_norm(const Tensor& h, const Tensor& gain, const Tensor& bias = {},
              double floor = default_presence_floor);

/// OFFN: r + p(r)·sublayer(r), where the sublayer is a norm and a feed-forward network.
Tensor o_feed_forward(const Tensor& r, const std::function<Tensor(const Tensor&)>& sublayer,
                      double floor = default_presence_floor);

/// OStandardize: p·(h − μ)/√(variance + 1e-5), with μ and the variance taken across tokens and weighted by
/// presence. It gives zeros when no token is present.
Tensor o_standardize(const Tensor& h, double floor = default_presence_floor);

}  // namespace tacet
