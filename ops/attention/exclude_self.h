// Internal: XSA.
#pragma once

#include "engine/tape.h"

namespace tacet::internal {

/// Removes from each output its component along the token's own value.
///   z = y − strength·c·own,   c = y·own / |own|²
/// y, own: [B, H, T, D];  strength: [H, 1, 1], or 1 if undefined
Tensor exclude_self(const Tensor& y, const Tensor& own, const Tensor& strength);

}  // namespace tacet::internal
