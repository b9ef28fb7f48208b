#include "tests/emulator/gpu.h"

#include "engine/context.h"

namespace tacet::testing {

kernels::Backend& use_test_gpu() {
  internal::ExecutionContext& context = internal::current_context();
  const std::shared_ptr<kernels::Backend> emulator(&emulator_backend(), [](kernels::Backend*) {});
  context.use_gpu(context.gpu().backend ? context.gpu().backend : emulator);
  return context.backend(Device::cuda);
}

}  // namespace tacet::testing
