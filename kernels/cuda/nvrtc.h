// Compiles CUDA C++ as the program runs.
#pragma once

#include <string>

namespace tacet::kernels::cuda {

/// PTX for any supported card, from NVRTC or from the cache on disk. The source may include the attention
/// kernels' headers. Throws std::runtime_error if NVRTC is not installed, or refuses it.
std::string compile_to_ptx(const std::string& source);

}  // namespace tacet::kernels::cuda
