#include "kernels/cuda/compiled_rule.h"

#include <stdexcept>

#include "kernels/cuda/driver.h"
#include "kernels/cuda/entries.h"
#include "kernels/cuda/nvrtc.h"

namespace tacet::kernels::cuda {
namespace {

CUfunction kernel_in(CUmodule module, int number, std::size_t shared_bytes) {
  const std::string name = "rule_kernel_" + std::to_string(number);
  CUfunction kernel = nullptr;
  check_driver(TACET_DRIVER(cuModuleGetFunction)(&kernel, module, name.c_str()), "finding a kernel");
  check_driver(TACET_DRIVER(cuFuncSetAttribute)(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                static_cast<int>(shared_bytes)),
               "reserving shared memory");
  return kernel;
}

}  // namespace

CompiledRule load_rule(const RuleRequest& request, const std::string& source, int capability,
                       std::size_t shared_bytes) {
  CompiledRule rule{request};
  try {
    if (request.in_f16 && request.width > 64 && shared_bytes < 99 << 10)
      throw std::runtime_error("heads wider than 64 need more shared memory than this card has");
    CUmodule module = nullptr;
    check_driver(TACET_DRIVER(cuModuleLoadData)(&module, compile_for_card(source, capability).c_str()),
                 "loading compiled kernels");
    for (int number = 0; number < rule_kernel_count; ++number)
      rule.kernels[number] = kernel_in(module, number, shared_bytes);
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
               "launching a compiled kernel");
}

}  // namespace tacet::kernels::cuda
