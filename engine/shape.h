#pragma once

#include <array>
#include <initializer_list>
#include <string>

#include "kernels/types.h"

namespace tacet {

/// Sizes, or strides, along up to six axes. A negative axis counts from the end.
class Shape {
 public:
  static constexpr int most_axes = 6;

  Shape() = default;
  Shape(std::initializer_list<Index> sizes);

  int rank() const { return rank_; }
  /// The product of the sizes. Throws if one is negative or the product is too large.
  Index count() const;
  /// `axis` as a number from 0. Throws if there is no such axis.
  int resolve(int axis) const;

  Index operator[](int axis) const { return sizes_[resolve(axis)]; }
  Index& operator[](int axis) { return sizes_[resolve(axis)]; }
  const Index* begin() const { return sizes_.data(); }
  const Index* end() const { return sizes_.data() + rank_; }
  bool operator==(const Shape&) const = default;

  void push_back(Index size);
  /// A copy with one size changed.
  Shape with(int axis, Index size) const;

 private:
  std::array<Index, most_axes> sizes_{};
  int rank_ = 0;
};

std::string to_string(const Shape& shape);
std::string to_string(DType dtype);
std::string to_string(Device device);

}  // namespace tacet
