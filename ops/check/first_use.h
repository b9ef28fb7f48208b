// Nobody should train for an hour on wrong gradients. So before the library first uses a family of GPU
// kernels, it compares them with the CPU on a small input, and it keeps the verdict for later processes.
// This file decides when to check. The families are in op_families.h, attention_family.h and
// nn/optim/training_families.h.
#pragma once

#include <array>
#include <functional>
#include <string>

#include "engine/context.h"
#include "engine/error.h"

namespace tacet::internal {

/// False during a check, so that checks do not nest; for the emulator; and if $TACET_GPU_CHECK is 0.
bool may_check_gpu();

/// Calls `check` unless it has already passed on this GPU with the same `key`, which holds all that chooses
/// the kernels. After that first time the cost is one look-up. A Graph runs its work once before it captures
/// it, so no check falls within a capture.
template <class Check>
void on_first_use(Device device, const std::array<Index, 8>& key, const Check& check) {
  if (device == Device::cpu) return;
  static char caller;  // each caller has its own type of Check, and so its own address here
  auto& passed = current_context().passed_checks;
  if (passed.contains({&caller, key}) || !may_check_gpu()) return;
  check();
  passed.insert({&caller, key});
}

/// Throws WrongGpu if the family differs from the CPU. `find_fault` says how it differs, or returns "". It is
/// called only if this build has no verdict yet for this name, card and driver.
void require_right_family(const std::string& name, const std::function<std::string()>& find_fault);

/// "" if the error is within the limit, and else a sentence for `find_fault` to return.
std::string fault_of(const std::string& result, double error, double limit);

/// The library prints nothing. A program that wants to explain the pause sets this, and it is called before
/// each `find_fault`.
inline void (*announce_gpu_check)() = nullptr;

}  // namespace tacet::internal
