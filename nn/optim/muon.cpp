#include "nn/optim/muon.h"

#include <cmath>

#include "engine/launch.h"
#include "kernels/math/rows/muon.h"
#include "nn/optim/state.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

constexpr double muon_momentum = 0.95;
constexpr int newton_schulz_steps = 5;

/// a·I + b·G + c·G². With G = xᵀ·x, multiplying x by it applies a·s + b·s³ + c·s⁵ to each singular value s.
/// The coefficients are steep at 0, to bring them all quickly to between about 0.7 and 1.2, though never
/// to 1.
Tensor factor_of_one_step(const Tensor& gram) {
  Tensor factor = symmetric_product(gram, gram);
  launch_rows(factor, kernels::NewtonSchulzFactor{.gram = rows(gram),
                                                  .squared = rows(factor),
                                                  .out = rows(factor),
                                                  .width = gram.size(2),
                                                  .a = 3.4445,
                                                  .b = -4.7750,
                                                  .c = 2.0315});
  return factor;
}

/// The Gram matrix of x·F is F·G·F, so further steps need not go back to x. All these matrices are
/// polynomials in G, so they commute, and their products are symmetric.
Tensor factor_of_steps(Tensor gram, int steps) {
  Tensor factor = factor_of_one_step(gram);
  Tensor total = factor;
  for (int step = 1; step < steps; ++step) {
    gram = symmetric_product(factor, symmetric_product(gram, factor));
    factor = factor_of_one_step(gram);
    total = symmetric_product(total, factor);
  }
  return total;
}

/// x: [n, rows, columns], with no singular value above 1.
Tensor orthogonalised(Tensor x) {
  const bool is_tall = x.size(1) > x.size(2);  // the Gram matrix is taken on the shorter side
  const bool is_oblong = std::max(x.size(1), x.size(2)) >= 2 * std::min(x.size(1), x.size(2));
  // Steps on G save work if it is much smaller than x, but each after the first makes its errors 12-fold.
  const int at_once = is_oblong && x.dtype() != DType::bf16 ? 3 : 1;
  for (int done = 0; done < newton_schulz_steps; done += at_once) {
    const Tensor gram = is_tall ? symmetric_product(transpose(x), x) : symmetric_product(x, transpose(x));
    const Tensor factor = factor_of_steps(gram, std::min(at_once, newton_schulz_steps - done));
    x = is_tall ? matmul(x, factor) : matmul(factor, x);
  }
  return x;
}

}  // namespace

Muon::Muon(const Parameters& parameters, const AdamWConfig& config, const std::vector<Tensor>& matrices,
           DType dtype)
    : Optimiser(parameters, config), dtype_(dtype) {
  const Tensor& flat = parameters.flat();
  std::map<Index, Shape> by_place;
  for (const Tensor& matrix : matrices) {
    const Index bytes = static_cast<const char*>(matrix.data()) - static_cast<const char*>(flat.data());
    by_place[bytes / size_of(flat.dtype())] = matrix.shape();
  }
  Index reached = 0;
  for (const auto& [place, shape] : by_place) {
    add_to_stack(shape, place);
    if (reached < place) rest_.emplace_back(reached, place);
    reached = place + shape.count();
  }
  if (reached < flat.count()) rest_.emplace_back(reached, flat.count());
}

void Muon::add_to_stack(const Shape& shape, Index place) {
  for (Stack& stack : stacks_) {
    if (stack.shape != shape) continue;
    if (stack.count == 1) stack.spacing = place - stack.first;
    if (place != stack.first + stack.count * stack.spacing) continue;
    ++stack.count;
    return;
  }
  stacks_.push_back({shape, place});
}

Tensor Muon::Stack::within(const Tensor& flat) const {
  return flat.strided({count, shape.count()}, {spacing, 1}, first);
}

void Muon::update(const OptimiserState& state, const Tensor& flat_gradient) const {
  for (const auto& [begin, end] : rest_) adamw_update(state, flat_gradient, begin, end);
  for (const Stack& stack : stacks_) move(state, stack, flat_gradient);
}

void Muon::move(const OptimiserState& state, const Stack& stack, const Tensor& flat_gradient) const {
  const Device device = flat_gradient.device();
  const Index size = stack.shape.count();
  const kernels::Grid grid{1, 1, stack.count, kernels::ceil_div(size, kernels::part_width),
                           kernels::part_width};
  const Tensor momentum = Tensor::empty({stack.count, size}, flat_gradient.dtype(), device);
  launch(device, momentum.dtype(), grid,
         kernels::MuonMomentum{.gradients = rows(stack.within(flat_gradient)),
                               .velocity = rows(stack.within(state.first)),
                               .direction = rows(momentum),
                               .factors = rows(state.factors),
                               .size = size,
                               .momentum = muon_momentum});

  const Tensor unit = cast(momentum / maximum(sqrt(dot(momentum, momentum)), 1e-7), dtype_);
  const Tensor direction = orthogonalised(reshape(unit, {stack.count, stack.shape[0], stack.shape[1]}));
  const Index longer_side = std::max(stack.shape[0], stack.shape[1]);
  launch(device, dtype_, grid,
         kernels::MuonUpdate{.weights = rows(stack.within(state.parameters.flat())),
                             .factors = rows(state.factors),
                             .direction = rows(reshape(direction, momentum.shape())),
                             .size = size,
                             .decay = state.config.decay,
                             .scale = 0.2 * std::sqrt(static_cast<double>(longer_side))});
}

}  // namespace tacet::internal
