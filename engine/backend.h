// Internal: the way from a Device to the back end that serves it.
#pragma once

#include <memory>
#include <vector>

#include "kernels/backend.h"

namespace tacet::internal {

/// Throws, with the reason, if there is no GPU to use.
kernels::Backend& backend(Device device);

/// What the search for a GPU found. It runs once, when first asked.
const kernels::GpuSearch& gpu_search();

/// Makes `stand_in` serve Device::cuda for the rest of the process. Tests run the emulator this way.
void use_gpu(kernels::Backend* stand_in);

/// Working memory for one call of a back end. It returns to the allocator when the function is destroyed.
kernels::Scratch scratch_on(Device device);

}  // namespace tacet::internal
