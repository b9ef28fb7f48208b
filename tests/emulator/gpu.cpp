#include "tests/emulator/gpu.h"

#include "engine/backend.h"

namespace tacet::testing {

kernels::Backend& use_test_gpu() {
  kernels::Backend* card = kernels::find_gpu().backend;
  kernels::Backend& chosen = card != nullptr ? *card : emulator_backend();
  internal::use_gpu(&chosen);
  return chosen;
}

}  // namespace tacet::testing
