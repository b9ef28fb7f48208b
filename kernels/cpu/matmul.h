#pragma once

#include "kernels/backend.h"
#include "kernels/cpu/threads.h"

namespace tacet::kernels {

/// Dense products, a block on each of our threads: through our own loops, OpenBLAS or oneDNN.
void cpu_matmul(ThreadPool& pool, const Matmul& product, const Scratch& scratch);

/// For a program that has the process to itself. OpenBLAS's pthread build keeps one count of threads for all
/// its callers, so the library leaves that alone; at 1, our own threads take over.
void claim_blas();

}  // namespace tacet::kernels
