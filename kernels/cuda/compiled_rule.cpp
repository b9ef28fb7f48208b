// Only the driver loads PTX in every toolkit that we support. The runtime finds its functions for us, so the
// program is not linked with it.
#include "kernels/cuda/compiled_rule.h"

#include <cuda.h>

#include <stdexcept>

#include "kernels/cuda/entries.h"
#include "kernels/cuda/nvrtc.h"
#include "kernels/cuda/runtime.h"

namespace tacet::kernels::cuda {
namespace {

void* driver_symbol(const char* name) {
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
void check_driver(CUresult result, const char* doing) { check(static_cast<cudaError_t>(result), doing); }

CUfunction kernel_in(CUmodule module, int number) {
  constexpr int most_shared_bytes = 99 * 1024;  // as for every other kernel
  const std::string name = "rule_kernel_" + std::to_string(number);
  CUfunction kernel = nullptr;
  check_driver(TACET_DRIVER(cuModuleGetFunction)(&kernel, module, name.c_str()), "finding a kernel");
  check_driver(TACET_DRIVER(cuFuncSetAttribute)(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                most_shared_bytes),
               "reserving shared memory");
  return kernel;
}

}  // namespace

CompiledRule load_rule(const std::string& source) {
  CompiledRule rule;
  try {
    CUmodule module = nullptr;
    check_driver(TACET_DRIVER(cuModuleLoadData)(&module, compile_to_ptx(source).c_str()), "loading PTX");
    for (int number = 0; number < rule_kernel_count; ++number)
      rule.kernels[number] = kernel_in(module, number);
  } catch (const std::runtime_error& error) {
    rule.failure = error.what();
  }
  return rule;
}

void launch_compiled(CudaStream stream, const void* kernel, const void* argument, std::size_t, Index blocks,
                     int threads, int shared_bytes) {
  static const auto launch = TACET_DRIVER(cuLaunchKernel);
  check(blocks <= 0x7FFFFFFF ? cudaSuccess : cudaErrorInvalidConfiguration, "launching 2^31 blocks or more");
  void* arguments[] = {const_cast<void*>(argument)};
  check_driver(launch(static_cast<CUfunction>(const_cast<void*>(kernel)), static_cast<unsigned>(blocks), 1, 1,
                      threads, 1, 1, shared_bytes, stream, arguments, nullptr),
               "launching a formula's kernel");
}

}  // namespace tacet::kernels::cuda
