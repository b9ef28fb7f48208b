// Named tensors in a file, in the safetensors format that Python's package of that name reads and writes.
#pragma once

#include <map>
#include <string>

#include "engine/tensor.h"

namespace tacet {

using Metadata = std::map<std::string, std::string>;

/// The tensors arrive on the CPU. Types that a Tensor lacks are widened: F16 and F8 to f32, BOOL to u8, and
/// integers to i32 or i64. A damaged file is refused before any tensor is allocated.
std::map<std::string, Tensor> load_tensors(const std::string& path);

/// Checks the whole header, and reads no tensor.
Metadata load_metadata(const std::string& path);

/// Atomic: after a crash, `path` holds either the old file or the new one. Tensors may have any layout and be
/// on any device.
void save_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors,
                  const Metadata& metadata = {});

}  // namespace tacet
