// What NVRTC does for a card, the host's compiler does for the emulator.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels::emulator {

/// That takes seconds, so it is done only while one of these lives. Else every formula takes the general
/// path, and no product is in f16.
struct CompilingRules {
  CompilingRules() { is_on = true; }
  ~CompilingRules() { is_on = false; }
  CompilingRules(const CompilingRules&) = delete;
  CompilingRules& operator=(const CompilingRules&) = delete;

  static inline bool is_on = false;
};

/// Null unless CompilingRules is on. Throws if the source does not compile.
const CompiledRule* load_rule(const RuleRequest& request);

}  // namespace tacet::kernels::emulator
