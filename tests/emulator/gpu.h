// The GPU that tests run on: the real card if there is one, and else the emulator.
#pragma once

#include "kernels/backend.h"

namespace tacet::testing {

/// Makes Device::cuda usable, and returns its back end. Call it first in every test that uses that device.
/// The emulator is slow, so keep shapes small.
kernels::Backend& use_test_gpu();

/// The kernels of kernels/cuda/, run on the host.
kernels::Backend& emulator_backend();

}  // namespace tacet::testing
