// Compiles CUDA C++ as the program runs.
#pragma once

#include <string>

namespace tacet::kernels::cuda {

/// What the driver can load on a card of this compute capability (75 for 7.5), from NVRTC or from the cache
/// on disk. The source may include the attention kernels' headers. Throws std::runtime_error if NVRTC is not
/// installed, or refuses it.
///
/// The result is machine code, because a driver that is older than the toolkit refuses its PTX. It is PTX
/// only for a card that NVRTC does not know, or if NVIDIA's variable CUDA_FORCE_PTX_JIT is 1.
std::string compile_for_card(const std::string& source, int capability);

}  // namespace tacet::kernels::cuda
