// Internal: the checks that ops share. Messages begin with the op's name.
#pragma once

#include "engine/launch.h"
#include "engine/tape.h"

namespace tacet::internal {

/// x is given, and its device computes in its type.
inline void require_data(const char* op, const Tensor& x) {
  require(static_cast<bool>(x), "{}: a tensor was never given a value", op);
  require_computable(op, x.dtype(), x.device());
}

/// `other`, if given, has this shape and is on x's device.
inline void require_beside(const char* op, const Tensor& x, const char* name, const Tensor& other,
                           const Shape& shape) {
  if (!other) return;
  require(other.shape() == shape, "{}: {} has shape {}, but {} is needed", op, name, other.shape(), shape);
  require(other.device() == x.device(), "{}: {} is on {}, but the data is on {}", op, name, other.device(),
          x.device());
}

/// The shape to which both broadcast.
inline Shape common_shape(const char* op, const Shape& a, const Shape& b) {
  Shape common = a.rank() > b.rank() ? a : b;
  for (int axis = -1; - axis <= std::min(a.rank(), b.rank()); --axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, "{}: shapes {} and {} do not broadcast", op,
            a, b);
    common[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return common;
}

}  // namespace tacet::internal
