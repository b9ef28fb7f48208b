#include "engine/shape.h"

#include "engine/check.h"

namespace tacet {

Shape::Shape(std::initializer_list<Index> sizes) {
  for (const Index size : sizes) push_back(size);
}

Index Shape::count() const {
  constexpr Index most_elements = Index{1} << 56;  // leaves room to count bytes
  Index product = 1;
  for (const Index size : *this) {
    require(size >= 0, "shape {} has a negative size", *this);
    require(!__builtin_mul_overflow(product, size, &product) && product <= most_elements,
            "shape {} is too large", *this);
  }
  return product;
}

int Shape::resolve(int axis) const {
  require(axis >= -rank_ && axis < rank_, "shape {} has no axis {}", *this, axis);
  return axis < 0 ? axis + rank_ : axis;
}

void Shape::push_back(Index size) {
  require(rank_ < most_axes, "a tensor has at most {} axes", most_axes);
  sizes_[rank_++] = size;
}

Shape Shape::with(int axis, Index size) const {
  Shape changed = *this;
  changed[axis] = size;
  return changed;
}

std::string to_string(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const Index size : shape) sizes.push_back(std::to_string(size));
  return "[" + listed(sizes) + "]";
}

std::string to_string(DType dtype) {
  constexpr std::array names{"f32", "f64", "bf16", "i32", "i64", "u8"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::string to_string(Device device) { return device == Device::cpu ? "cpu" : "cuda"; }

}  // namespace tacet
