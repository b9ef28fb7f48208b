// The first-use check (first_use.h) of attention.
#pragma once

#include "ops/attention/core/call.h"

namespace tacet::internal {

/// All that chooses a variant's kernels, apart from the variant itself.
struct AttentionUse {
  DType dtype;
  Index heads, width, value_width;
  bool time_stamps = false;
  bool masking = false;  // a mask, a score bias or segments
  bool f16_products = false;
};

/// Throws WrongGpu if the kernels differ from the CPU's, and does nothing for the CPU itself. If only a
/// formula's compiled rule differs, that formula takes the general path from now on, and nothing is thrown.
void require_right_attention(Device device, const Variant& variant, const AttentionUse& use);
void require_right_attention(const AttentionCall& call);

}  // namespace tacet::internal
