// Internal: Muon (Jordan et al., kellerjordan.github.io/posts/muon). A weight matrix moves along its momentum
// made orthogonal, so that every direction of the update has about the same size:
//
//   X = momentum / |momentum|;   five times  X = (a·I + b·G + c·G²)·X,  with G = X·Xᵀ
//   W = (1 − rate·decay)·W − rate·0.2·√(longer side)·X
//
// That scale gives the update the size of AdamW's (Liu et al., arXiv 2502.16982), so one rate serves both.
// A packed weight counts as one matrix: q, k and v together, and SwiGLU's gates with its values.
#pragma once

#include "nn/optim/optimiser.h"

namespace tacet::internal {

/// Muon for some matrices, and AdamW for all else. They share the clipping, the clock and the schedule, and
/// a matrix keeps its momentum where AdamW would keep its first moment.
class Muon final : public Optimiser {
 public:
  /// `matrices` are among the parameters. Their products are taken in `dtype`.
  Muon(const Parameters& parameters, const AdamWConfig& config, const std::vector<Tensor>& matrices,
       DType dtype);

 private:
  /// Matrices of one shape that lie evenly in the flat buffer, as those of a model's layers do. They share
  /// their launches.
  struct Stack {
    Shape shape;
    Index first;
    Index count = 1;
    Index spacing = 0;

    /// [count, rows·columns]
    Tensor within(const Tensor& flat) const;
  };

  void add_to_stack(const Shape& shape, Index place);
  void update(const OptimiserState& state, const Tensor& flat_gradient) const override;
  void move(const OptimiserState& state, const Stack& stack, const Tensor& flat_gradient) const;

  DType dtype_;
  std::vector<Stack> stacks_;
  std::vector<std::pair<Index, Index>> rest_;  // the ranges of the flat buffer that are AdamW's
};

}  // namespace tacet::internal
