#include "ops/view.h"

#include <numeric>
#include <optional>

#include "ops/checks.h"
#include "ops/reduce.h"

namespace tacet {
namespace {

/// The strides that show x's elements, in order, as `shape`. Each run of x's axes that is contiguous within
/// itself must be cut into whole axes of the new shape.
std::optional<Shape> reshaped_strides(const Tensor& x, const Shape& shape) {
  if (x.is_contiguous() || x.count() == 0) return internal::packed_strides(shape);
  Shape strides = shape;
  Index left = 1, stride = 1;  // of the current run
  for (int axis = shape.rank() - 1, old = x.rank() - 1; axis >= 0; --axis) {
    for (; old >= 0 && left % shape[axis] != 0; --old) {
      if (x.size(old) == 1) continue;
      if (left == 1) stride = x.strides()[old];
      if (x.strides()[old] != left * stride) return std::nullopt;
      left *= x.size(old);
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return strides;
}

/// A copy whose gradient goes back unchanged. The tape converts its type.
Tensor tracked_copy(const Tensor& x, DType dtype, Device device) {
  const Tensor y = x.copy(dtype, device);
  if (!is_float(dtype)) return y;
  return record(y, {x}, [from = x.device(), was = x.dtype()](const Tensor& dy) {
    return Gradients{dy.device() == from ? dy : dy.copy(was, from)};
  });
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape wanted = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == -1) wanted[axis] = x.count() / std::max<Index>(shape.with(axis, 1).count(), 1);
  }
  require(x && wanted.count() == x.count(), "reshape: {} cannot become {}", x.shape(), shape);
  if (wanted == x.shape()) return x;
  const std::optional<Shape> strides = reshaped_strides(x, wanted);
  const Tensor y =
      strides ? x.strided(wanted, *strides) : x.copy().strided(wanted, internal::packed_strides(wanted));
  return record(y, {x}, [was = x.shape()](const Tensor& dy) { return Gradients{reshape(dy, was)}; });
}

Tensor transpose(const Tensor& x, int axis, int other) {
  Shape shape = x.shape(), strides = x.strides();
  std::swap(shape[axis], shape[other]);
  std::swap(strides[axis], strides[other]);
  return record(x.strided(shape, strides), {x},
                [=](const Tensor& dy) { return Gradients{transpose(dy, axis, other)}; });
}

Tensor unsqueeze(const Tensor& x, int axis) {
  Shape shape = x.shape();
  shape.push_back(1);
  for (int later = x.rank(); later > shape.resolve(axis); --later) std::swap(shape[later], shape[later - 1]);
  return reshape(x, shape);
}

Tensor slice(const Tensor& x, int axis, Index first, Index count) {
  require(first >= 0 && count >= 0 && first + count <= x.size(axis),
          "slice: {} from {} on is outside axis {} of {}", count, first, axis, x.shape());
  if (count == x.size(axis)) return x;
  const Tensor y = x.strided(x.shape().with(axis, count), x.strides(), first * x.strides()[axis]);
  return record(y, {x}, [axis, first, count, whole = x.shape()](const Tensor& dy) {
    const Tensor dx = Tensor::zeros(whole, dy.dtype(), dy.device());
    slice(dx, axis, first, count).assign(dy);
    return Gradients{dx};
  });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return record(x.strided(shape, internal::broadcast_strides(x, shape)), {x},
                [was = x.shape()](const Tensor& dy) { return Gradients{sum_to(dy, was)}; });
}

Tensor concatenate(const std::vector<Tensor>& parts, int axis) {
  require(!parts.empty(), "concatenate: there is nothing to join");
  std::vector<Index> starts{0};
  for (const Tensor& part : parts) {
    internal::require_beside("concatenate", parts[0], "a part", part,
                             parts[0].shape().with(axis, part.size(axis)));
    require(part.dtype() == parts[0].dtype(), "concatenate: cannot join {} and {}", parts[0].dtype(),
            part.dtype());
    starts.push_back(starts.back() + part.size(axis));
  }
  const auto pieces = [axis, starts](const Tensor& whole) {
    Gradients found;
    for (std::size_t i = 1; i < starts.size(); ++i)
      found.push_back(slice(whole, axis, starts[i - 1], starts[i] - starts[i - 1]));
    return found;
  };
  const Tensor y =
      Tensor::empty(parts[0].shape().with(axis, starts.back()), parts[0].dtype(), parts[0].device());
  const Gradients places = pieces(y);
  for (std::size_t i = 0; i < parts.size(); ++i) places[i].assign(parts[i]);
  return record(y, parts, pieces);
}

Tensor contiguous(const Tensor& x) {
  return !x || x.is_contiguous() ? x : tracked_copy(x, x.dtype(), x.device());
}

Tensor cast(const Tensor& x, DType dtype) {
  return !x || x.dtype() == dtype ? x : tracked_copy(x, dtype, x.device());
}

Tensor to_device(const Tensor& x, Device device) {
  return !x || x.device() == device ? x : tracked_copy(x, x.dtype(), device);
}

std::vector<Tensor> split_heads(const Tensor& packed, const std::vector<Index>& heads) {
  const Index all = std::accumulate(heads.begin(), heads.end(), Index{0});
  require(packed.rank() == 3 && all > 0 && packed.size(2) % all == 0, "split_heads: {} is not [B, T, {}·D]",
          packed.shape(), all);
  const auto views = [heads, all](const Tensor& whole) {
    const Tensor by_head = transpose(reshape(detach(whole), {whole.size(0), whole.size(1), all, -1}), 1, 2);
    std::vector<Tensor> found;
    Index first = 0;
    for (const Index count : heads) {
      found.push_back(slice(by_head, 1, first, count));
      first += count;
    }
    return found;
  };
  // The parts' gradients are at home side by side in one buffer, made when the first of them is needed.
  const auto d_packed = [buffer = std::make_shared<Tensor>(), shape = packed.shape(), dtype = packed.dtype(),
                         device = packed.device()] {
    return *buffer ? *buffer : *buffer = Tensor::empty(shape, dtype, device);
  };
  std::vector<Tensor> parts = record_many(views(packed), {packed}, [views, d_packed](const Gradients& found) {
    const Gradients homes = views(d_packed());
    for (std::size_t i = 0; i < homes.size(); ++i) {
      if (found[i].data() != homes[i].data()) {
        if (found[i]) {
          homes[i].assign(found[i]);
        } else {
          homes[i].fill(0);
        }
      }
    }
    return Gradients{d_packed()};
  });
  for (std::size_t i = 0; i < parts.size(); ++i)
    internal::set_home(parts[i], [views, d_packed, i] { return views(d_packed())[i]; });
  return parts;
}

Tensor merge_heads(const Tensor& y) {
  require(y.rank() == 4, "merge_heads: {} is not [B, H, T, D]", y.shape());
  return reshape(transpose(y, 1, 2), {y.size(0), y.size(2), y.size(1) * y.size(3)});
}

namespace internal {

Tensor empty_heads(const Shape& shape, const Tensor& like) {
  if (like.size(1) > 1 && like.strides()[1] > like.strides()[2])
    return Tensor::empty(shape, like.dtype(), like.device());
  return transpose(Tensor::empty({shape[0], shape[2], shape[1], shape[3]}, like.dtype(), like.device()), 1,
                   2);
}

Tensor as_rows(const Tensor& x, DType dtype) {
  return !x || x.dtype() != dtype || x.rank() == 0 || x.size(-1) == 1 || x.strides()[-1] == 1 ? cast(x, dtype)
                                                                                              : contiguous(x);
}

}  // namespace internal
}  // namespace tacet
