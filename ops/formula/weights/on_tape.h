// Internal: a formula's values as tensors, computed by ordinary ops, whose gradients the tape finds.
//
// The fused paths ask only for the cheap values that their kernels take as inputs. The reference asks for the
// weight itself, and so shares no derivative with derive.cpp.
#pragma once

#include "ops/attention/core/call.h"
#include "ops/formula/language/formula.h"

namespace tacet::internal::formula {

/// Every value broadcasts to [B, H, Tq, Tk]. Token values lie along the last axis.
class OnTape {
 public:
  /// For a fused path. Values of level `lag` are then tables, [1, H, 1, lag_entries].
  OnTape(const Formula& formula, const AttentionCall& call) : OnTape(formula, call, {}, {}) {}
  /// For the reference. The formula's options, `heads` and `d` must be numbers by now.
  OnTape(const Formula& formula, const AttentionCall& call, Tensor scores, const Tensor& seen);

  Tensor operator[](Id id);
  /// Zero at the hidden pairs.
  Tensor weights();
  /// How many keys each query sees.
  Tensor counts() const;

  /// Called in backward with a node, and the gradients that it received and passed on.
  std::function<void(Id, const Tensor& received, const Tensor& passed)> watch_gradients;

 private:
  Tensor compute(Id id);
  Tensor input(int which) const;
  Tensor declared(const Declaration& declaration) const;
  Tensor products() const;
  Tensor places_of_keys() const;
  Tensor lags() const;
  Tensor lookup(const Node& node);
  Tensor along_tokens(Op op, const Tensor& x) const;
  Tensor along_row(Id id, const Tensor& x) const;
  Tensor elementwise(Id id, Op op, std::vector<Tensor> operands) const;

  const Formula& formula_;
  const AttentionCall& call_;
  Tensor scores_, seen_;
  DType dtype_;
  Device device_;
  std::vector<Tensor> values_;
};

}  // namespace tacet::internal::formula
