// Some things only the driver does, in one toolkit or another. The runtime finds its functions for us, so the
// program is not linked with it.
#pragma once

#include <cuda.h>

#include <stdexcept>
#include <string>

#include "kernels/cuda/runtime.h"

namespace tacet::kernels::cuda {

inline void* driver_symbol(const char* name) {
  void* symbol = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(name, &symbol, 12000, cudaEnableDefault, nullptr),
        "finding the driver");
#else
  check(cudaGetDriverEntryPoint(name, &symbol, cudaEnableDefault, nullptr), "finding the driver");
#endif
  if (symbol == nullptr) throw std::runtime_error(std::string("the driver has no ") + name);
  return symbol;
}
#define TACET_DRIVER(function) reinterpret_cast<decltype(&(function))>(driver_symbol(#function))

/// The driver and the runtime number their errors alike.
inline void check_driver(CUresult result, const char* doing) {
  check(static_cast<cudaError_t>(result), doing);
}

}  // namespace tacet::kernels::cuda
