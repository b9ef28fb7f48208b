#include "python/native/arrays.h"

#include "engine/check.h"

namespace tacet::python {
namespace {

namespace nb = nanobind;

DType dtype_of_array(const Array& array, const std::string& name) {
  constexpr nb::dlpack::dtype bf16{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1};
  const nb::dlpack::dtype type = array.dtype();
  if (type == nb::dtype<float>()) return DType::f32;
  if (type == nb::dtype<double>()) return DType::f64;
  if (type == bf16) return DType::bf16;
  if (type == nb::dtype<std::int32_t>()) return DType::i32;
  if (type == nb::dtype<std::int64_t>()) return DType::i64;
  if (type == nb::dtype<bool>() || type == nb::dtype<std::uint8_t>()) return DType::u8;
  throw nb::type_error(fmt::format("{} is of a type that the kernels cannot read", name).c_str());
}

Device device_of_array(const Array& array, const std::string& name) {
  const int type = array.device_type();
  if (type == nb::device::cuda::value) return Device::cuda;
  require(type == nb::device::cpu::value || type == nb::device::cuda_host::value,
          "{} is on neither the CPU nor an NVIDIA GPU", name);
  return Device::cpu;
}

}  // namespace

Tensor borrowed(const Array& array, const std::string& name) {
  require(array.ndim() <= 4, "{} has {} axes, and no input has more than 4", name, array.ndim());
  Shape shape;
  Shape strides;
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    shape.push_back(static_cast<Index>(array.shape(axis)));
    strides.push_back(array.stride(axis));
  }
  return Tensor::borrow(const_cast<void*>(array.data()), shape, strides, dtype_of_array(array, name),
                        device_of_array(array, name));
}

std::shared_ptr<void> memory_of(const Array& array) {
  return {const_cast<void*>(array.data()), [array](void*) {}};
}

}  // namespace tacet::python
