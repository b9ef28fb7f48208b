// The GPU that tests run on: the real card if there is one, and else the emulator.
#pragma once

#include "kernels/backend.h"

namespace tacet::testing {

/// Makes Device::cuda usable, and returns its back end. Call it first in every test that uses that device.
/// The emulator is slow, so keep shapes small.
kernels::Backend& use_test_gpu();

/// The kernels of kernels/cuda/, run on the host.
kernels::Backend& emulator_backend();

/// While one lives, the emulator is a Hopper. A real card stays what it is.
struct EmulatingHopper {
  static inline bool is_on = false;

  EmulatingHopper() { is_on = true; }
  ~EmulatingHopper() { is_on = false; }
  EmulatingHopper(const EmulatingHopper&) = delete;
  EmulatingHopper& operator=(const EmulatingHopper&) = delete;
};

}  // namespace tacet::testing
