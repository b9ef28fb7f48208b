// The arguments of the general delta rule; ops/delta_rule.h says what it computes. Everything is in the wide
// type. Two sets of kernels take them: kernels/math/rows/delta_scan.h, and kernels/cpu/simd/delta_*.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

/// The forward pass saves the state once in this many steps, and the backward pass works out those between.
inline constexpr Index delta_span = 64;

struct DeltaRule {
  DType dtype;
  Index batch, heads, length, key_width, value_width;
  WideRows q, k, e;  // [B, H, T, Dk]; e is optional
  WideRows fade;     // optional: [B, H, T, Dk] or [B, H, T, 1]
  Index fade_step;   // between its channels: 1, or 0 for a number that all share
  WideRows z, y;     // [B, H, T, Dv]
  WideRows state;    // [B, H, Dk, Dv]: forward replaces the first state by the last

  // What forward leaves for backward, if there is to be one.
  WideRows u;      // [B, H, T, Dv]. Without e it is z itself, and is not written.
  WideRows saved;  // [B, H, spans, Dk · Dv]: the state before each span
};

struct DeltaGradients {
  WideRows dy, dz;
  WideRows dq, dk, de;
  WideRows d_fade;   // optional; for each channel, whatever the fade's width
  WideRows d_state;  // backward replaces the last state's gradient by the first's
};

}  // namespace tacet::kernels
