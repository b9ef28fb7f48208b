// The check that follows every CUDA call, and the test of whether a card can run this build.
#pragma once

#include <cuda_runtime_api.h>

namespace tacet::kernels::cuda {

/// Throws std::runtime_error unless `status` is success. `doing` completes "CUDA failed while …".
void check(cudaError_t status, const char* doing);

/// Whether this build holds machine code for the card, or PTX that its driver can compile.
bool has_code_for_card();

/// The compute capability for which that code was written, as 75 for 7.5. It may be below the card's own.
int capability_of_code();

}  // namespace tacet::kernels::cuda
