#pragma once

#include "kernels/math/number.h"

namespace tacet::kernels {

/// GELU is x·Φ(x). GPT-2 approximates Φ by a logistic curve of a cubic, which is the same as its tanh form.
template <class N>
struct GeluGate {
  N value, slope;

  TACET_INLINE static GeluGate exact(N x) {
    return {normal_cdf(x), exp2(x * x * N(-0.5 * log2_e)) * N(0.3989422804014327)};
  }
  TACET_INLINE static GeluGate approximate(N x) {
    constexpr double linear = 1.5957691216057308, cubic = 0.044715 * linear;
    const N gate = logistic(x * (N(linear) + N(cubic) * x * x));
    return {gate, gate * (1 - gate) * (N(linear) + N(3 * cubic) * x * x)};
  }
  TACET_INLINE N derivative(N x) const { return value + x * slope; }
};

}  // namespace tacet::kernels
