// The general delta rule: a memory of fixed size, to which every recurrence of a formula is reduced.
#pragma once

#include "engine/tape.h"

namespace tacet {

/// Each head has a state S, [Dk, Dv]. For each of the T steps in turn:
///
///   S ← Diag(fade)·S        u = z − Sᵀe        S ← S + k·uᵀ        y = Sᵀq
///
/// Without e this is linear attention. With z = β·v and e = β·k it is DeltaNet. A fade of 0 starts a new
/// document, and a fade of 1 with a key of 0 is padding.
struct DeltaRuleInputs {
  Tensor q, k;  // [B, H, T, Dk]
  Tensor z;     // [B, H, T, Dv]
  // The rest are optional.
  Tensor e;      // [B, H, T, Dk]
  Tensor fade;   // [B, H, T, 1] or [B, H, T, Dk]; the factor itself, not its logarithm
  Tensor state;  // [B, H, Dk, Dv]: before the first step; else zeros
};

/// Both are f32, or f64 if q is. Every input gets a gradient from both.
struct DeltaRuleResult {
  Tensor y;      // [B, H, T, Dv]
  Tensor state;  // after the last step
};

/// Its time and memory are linear in T.
DeltaRuleResult delta_rule(const DeltaRuleInputs& inputs);

namespace internal {

/// The reference: the four assignments above as ordinary ops, which the tape differentiates.
DeltaRuleResult plain_delta_rule(const DeltaRuleInputs& inputs);

}  // namespace internal
}  // namespace tacet
