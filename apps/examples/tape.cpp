// The tape: fits y = slope·x + offset to four points by gradient descent.
#include <tacet/tacet.h>

#include <cstdio>

int main() {
  using namespace tacet;
  const Tensor x = Tensor::from<float>({0, 1, 2, 3}, {4}), y = Tensor::from<float>({1, 3, 5, 7}, {4});
  const Tensor slope = variable(Tensor::zeros({1})), offset = variable(Tensor::zeros({1}));

  for (int step = 0; step < 300; ++step) {
    backward(mean(square(slope * x + offset - y)));
    const NoRecording quiet;  // the update is no part of the function
    for (const Tensor& weight : {slope, offset}) {
      weight.assign(weight - 0.1 * gradient(weight));
      clear_gradient(weight);
    }
  }
  std::printf("y = %.3f x + %.3f\n", slope.item(), offset.item());
}
