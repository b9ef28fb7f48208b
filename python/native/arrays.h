// Python's arrays as tensors, in place. They arrive by DLPack or the buffer protocol.
#pragma once

#include <nanobind/ndarray.h>

#include <string>

#include "engine/tensor.h"

namespace tacet::python {

using Array = nanobind::ndarray<nanobind::ro>;

/// The array must outlive the tensor. `name` is for messages.
Tensor borrowed(const Array& array, const std::string& name);

/// The array's memory, which lives as long as the result.
std::shared_ptr<void> memory_of(const Array& array);

}  // namespace tacet::python
