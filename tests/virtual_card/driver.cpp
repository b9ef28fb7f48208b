// The CUDA driver, as far as Tacet calls it: to load and launch the PTX that NVRTC makes.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "tests/virtual_card/card.h"

using namespace tacet::virtual_card;

namespace {

CUresult as_driver(cudaError_t status) { return static_cast<CUresult>(status); }

CUresult load_module(CUmodule* module, const void* text) {
  static auto& modules = *new std::list<Module>;
  if (const std::optional<int> injected = card().faults.error_of("cuModuleLoadData"))
    return static_cast<CUresult>(*injected);
  *module = reinterpret_cast<CUmodule>(&modules.emplace_back(static_cast<const char*>(text), card().memory));
  return CUDA_SUCCESS;
}

/// A function's handle then serves as a stub does for the runtime.
CUresult find_function(CUfunction* function, CUmodule handle, const char* symbol) {
  static auto& stubs = *new std::deque<char>;
  const auto* module = reinterpret_cast<const Module*>(handle);
  if (!module->defines(symbol)) return CUDA_ERROR_NOT_FOUND;
  *function = reinterpret_cast<CUfunction>(&stubs.emplace_back());
  card().kernels[*function] = {.symbol = symbol, .name = symbol, .module = module};
  return CUDA_SUCCESS;
}

CUresult set_attribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return as_driver(cudaFuncSetAttribute(function, static_cast<cudaFuncAttribute>(attribute), value));
}

CUresult launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                void**) {
  return as_driver(cudaLaunchKernel(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                                    arguments, shared_bytes, stream));
}

/// Each has the type that cuda.h declares.
template <class Declared>
void* entry(Declared function) {
  return reinterpret_cast<void*>(function);
}

cudaError_t find_entry(const std::string& name, void** found) {
  static const std::map<std::string, void*> entries{
      {"cuModuleLoadData", entry<decltype(&cuModuleLoadData)>(load_module)},
      {"cuModuleGetFunction", entry<decltype(&cuModuleGetFunction)>(find_function)},
      {"cuFuncSetAttribute", entry<decltype(&cuFuncSetAttribute)>(set_attribute)},
      {"cuLaunchKernel", entry<decltype(&cuLaunchKernel)>(launch)}};
  *found = entries.contains(name) ? entries.at(name) : nullptr;
  return cudaSuccess;
}

}  // namespace

#if CUDART_VERSION >= 12050
extern "C" cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** found, unsigned,
                                                        unsigned long long,
                                                        cudaDriverEntryPointQueryResult*) {
  return find_entry(name, found);
}
#else
extern "C" cudaError_t cudaGetDriverEntryPoint(const char* name, void** found, unsigned long long,
                                               cudaDriverEntryPointQueryResult*) {
  return find_entry(name, found);
}
#endif
