#pragma once

#include <memory>
#include <type_traits>
#include <vector>

#include "engine/shape.h"

namespace tacet {

namespace internal {
struct Node;
class Storage;
struct Tape;
}  // namespace internal

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>)
    return DType::f32;
  else if constexpr (std::is_same_v<T, double>)
    return DType::f64;
  else if constexpr (std::is_same_v<T, std::int32_t>)
    return DType::i32;
  else if constexpr (std::is_same_v<T, std::int64_t>)
    return DType::i64;
  else {
    static_assert(std::is_same_v<T, std::uint8_t>, "no DType has this C++ type");
    return DType::u8;
  }
}

/// A cheap handle: a strided view of shared memory, and the tape's record of where its values came from.
/// Copies of a handle share both. The methods here never record; the functions in ops/ do.
class Tensor {
 public:
  /// No tensor at all. It stands for an optional argument that is not given.
  Tensor() = default;

  static Tensor empty(const Shape& shape, DType dtype = DType::f32, Device device = Device::cpu);
  static Tensor zeros(const Shape& shape, DType dtype = DType::f32, Device device = Device::cpu);
  static Tensor full(const Shape& shape, double value, DType dtype = DType::f32, Device device = Device::cpu);
  static Tensor empty_like(const Tensor& other) { return empty(other.shape_, other.dtype_, other.device_); }
  static Tensor zeros_like(const Tensor& other) { return zeros(other.shape_, other.dtype_, other.device_); }
  /// first, first + 1, …
  static Tensor arange(Index first, Index count, DType dtype = DType::f32, Device device = Device::cpu);

  /// A tensor over memory that belongs to someone else; nothing is copied. Strides count elements. The last
  /// handle to it drops `owner`, if one is given; else the memory must outlive them all.
  static Tensor borrow(void* data, const Shape& shape, const Shape& strides, DType dtype,
                       Device device = Device::cpu, std::shared_ptr<void> owner = {});

  template <class T>
  static Tensor from(const std::vector<T>& values, const Shape& shape, Device device = Device::cpu) {
    return from_host(values.data(), values.size(), shape, dtype_of<T>(), device);
  }

  explicit operator bool() const { return storage_ != nullptr; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  Index size(int axis) const { return shape_[axis]; }
  int rank() const { return shape_.rank(); }
  Index count() const { return shape_.count(); }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  bool is_contiguous() const;
  /// The first element, in the device's memory. After writing through it, call `mark_written`.
  void* data() const;

  /// The elements in row-major order, converted to T. Waits for the device, as does `item`.
  template <class T = double>
  std::vector<T> values() const {
    std::vector<T> result(count());
    to_host(result.data(), dtype_of<T>());
    return result;
  }
  /// The only element.
  double item() const;

  /// The same memory under another layout. `offset` counts from this tensor's first element.
  Tensor strided(const Shape& shape, const Shape& strides, Index offset = 0) const;
  /// A contiguous copy.
  Tensor copy(DType dtype, Device device) const;
  Tensor copy() const { return copy(dtype_, device_); }

  /// These two overwrite the memory, for every handle to it. `source` broadcasts, converts and may be on
  /// another device; it must not overlap this tensor.
  void assign(const Tensor& source) const;
  void fill(double value) const;
  /// Says that the memory was overwritten, as those two do themselves. `backward` then refuses any earlier op
  /// that needs the old values.
  void mark_written() const;

 private:
  friend struct internal::Tape;

  static Tensor from_host(const void* values, std::size_t count, const Shape& shape, DType dtype,
                          Device device);
  void to_host(void* values, DType dtype) const;

  std::shared_ptr<internal::Storage> storage_;
  void* data_ = nullptr;
  Shape shape_, strides_;
  DType dtype_ = DType::f32;
  Device device_ = Device::cpu;
  std::shared_ptr<internal::Node> node_;  // the op that made this tensor, if the tape follows it
  int output_ = 0;                        // which of that op's outputs this is
  bool is_gradient_ = false;              // the tape's own handle to one, which no op has saved
};

}  // namespace tacet
