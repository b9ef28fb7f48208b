// Internal: one call of attention by a weight formula. docs/guide/formulas.md follows one through this
// folder:
//
//   parse          what its names and brackets mean
//   exact_sums     reorders the terms round `cumsum`, so that they keep their digits
//   kernel         sets apart what changes with every pair; `on_tape` computes the rest with ordinary ops
//   programs       the kernel's forward and backward passes; `schedule` makes instructions of them
//   general_path   runs those on the GPU. The CPU's interpreter is kernels/cpu/simd/formula.cpp.
//   one_pass       or takes the weight apart, so that `print_rule` can write it as C++ for the GPU to compile
//   attend         chooses among them for a call
#pragma once

#include "kernels/backend.h"
#include "ops/attention/core/part.h"
#include "ops/formula/weights/one_pass.h"
#include "ops/formula/weights/programs.h"

namespace tacet::internal::formula {

/// A formula with numbers for its options, `heads`, `d` and `causal`, and all that is compiled from it.
struct Compiled {
  Formula formula;
  OnePass one_pass{formula};
  // These are made when first needed.
  std::map<Scoring, std::shared_ptr<const Programs>> programs;
  std::optional<std::vector<LearnedTensor>> tensors;
};

/// What a Base keeps of its formula.
class Definition {
 public:
  explicit Definition(Formula parsed) : formula(std::move(parsed)) {}

  const Formula formula;

  /// It is made once for each set of numbers, and may be dropped when it is asked for with another.
  Compiled& compiled(const Variant& variant, Index heads, Index width, bool causal = true) const;

  /// The GPU's kernels for a one-pass formula, compiled now if need be; `width` is the larger of D and Dv.
  /// Null if the formula has another shape, $TACET_NVRTC is 0, or there is a `rule_failure`.
  const kernels::CompiledRule* compiled_rule(const OnePass& parts, DType dtype, Index width) const;
  /// Why the rule could not be compiled; or, set by whoever checks it, why it must not be used.
  mutable std::string rule_failure;

 private:
  mutable std::map<std::map<int, double>, Compiled> compiled_;
};

/// The tiled kernels add a bias, `c` and `tau` to q·k itself. With those, a formula that reads `dot` cannot
/// use them.
bool changes_dot(const Variant& variant, bool has_score_bias);

/// What the CPU's interpreter and `attend_in_chunks` take.
RuleInputs interpreted_rule(const AttentionCall& call);

/// A Base's `attend` and `reference`.
Tensor attend_by_formula(AttentionCall& call);
Tensor reference_weights(const AttentionCall& call, const Tensor& scores, const Tensor& seen);

}  // namespace tacet::internal::formula
