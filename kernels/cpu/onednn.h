// Dense products in bf16 through oneDNN, for the instructions that our own loop does not have: Intel's AMX,
// and Arm's. It is defined in onednn/, or in no_onednn/ for a build without that library.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels {

/// Whether oneDNN has such instructions to use here, or $TACET_CPU asks for it.
bool prefers_onednn();

/// One product of a batch, on the calling thread. Returns false if oneDNN fails.
bool multiply_by_onednn(const Matmul& product);

}  // namespace tacet::kernels
