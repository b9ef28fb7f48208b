// Changes of shape, layout, type and place. They share memory with their input wherever they can.
#pragma once

#include "engine/tape.h"

namespace tacet {

/// One size may be −1, and is then worked out. Copies only if no strides can describe the result.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, int axis = -2, int other = -1);
/// Inserts an axis of size 1, which becomes `axis` of the result.
Tensor unsqueeze(const Tensor& x, int axis);
Tensor slice(const Tensor& x, int axis, Index first, Index count);
Tensor broadcast_to(const Tensor& x, const Shape& shape);
Tensor concatenate(const std::vector<Tensor>& parts, int axis);

/// These three return x itself if there is nothing to do, or if it is undefined.
Tensor contiguous(const Tensor& x);
Tensor cast(const Tensor& x, DType dtype);
Tensor to_device(const Tensor& x, Device device);

/// Views of a packed projection [B, T, Σ heads · D] as one [B, heads, T, D] for each entry of `heads`.
std::vector<Tensor> split_heads(const Tensor& packed, const std::vector<Index>& heads);
/// [B, H, T, D] to [B, T, H·D]. After `split_heads` and `attend` this copies nothing.
Tensor merge_heads(const Tensor& y);

namespace internal {

/// An empty [B, H, T, D] beside `like`. It is stored as [B, T, H, D] if that one is, as in a packed
/// projection.
Tensor empty_heads(const Shape& shape, const Tensor& like);

/// x in `dtype`, laid out so that it can be a kernel's rows. An undefined tensor stays so.
Tensor as_rows(const Tensor& x, DType dtype);

}  // namespace internal
}  // namespace tacet
