// The one stream that all GPU work goes to, and the check that follows every CUDA call.
#pragma once

#include <cuda_runtime_api.h>

namespace tacet::kernels::cuda {

cudaStream_t stream();

/// Throws std::runtime_error unless `status` is success. `doing` completes "CUDA failed while …".
void check(cudaError_t status, const char* doing);

/// Whether this build holds machine code for the card, or PTX that its driver can compile.
bool has_code_for_card();

}  // namespace tacet::kernels::cuda
