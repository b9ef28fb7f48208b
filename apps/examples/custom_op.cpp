// An op of your own, with a hand-written backward, checked against finite differences.
#include <tacet/tacet.h>

#include <cstdio>

using tacet::Tensor;

/// SwiGLU: y = x·σ(x)·gate. The tape could differentiate that itself, but would keep every step's result.
Tensor swiglu(const Tensor& x, const Tensor& gate) {
  const Tensor y = detach(x) * sigmoid(detach(x)) * detach(gate);
  return record(y, {x, gate}, [x, gate](const Tensor& dy) {
    const Tensor s = sigmoid(x);
    return tacet::Gradients{dy * gate * s * (1 + x * (1 - s)), dy * x * s};  // one for each input, in order
  });
}

int main() {
  tacet::Random random(1);
  const Tensor x = variable(random.normal({3, 5}, 1, tacet::DType::f64));
  const Tensor gate = variable(random.normal({3, 5}, 1, tacet::DType::f64));

  const double error = tacet::gradient_error([&] { return swiglu(x, gate); }, {x, gate});
  std::printf("largest relative error of the gradient: %.1e\n", error);
  return error < 1e-6 ? 0 : 1;
}
