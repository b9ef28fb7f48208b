// The library checks each family of GPU kernels when it first uses it (ops/check/first_use.h). A command asks
// for those checks before it has written anything, so that it can still start again on the CPU.
#pragma once

#include "engine/error.h"
#include "nn/models/model_config.h"

namespace tacet::apps {

/// What a command is about to do on the GPU, as far as that chooses kernels.
struct GpuUse {
  DType dtype = DType::f32;
  std::vector<Variant> variants;
  Index head_width = 0;
  Index value_width = head_width;
  bool time_stamps = false;
  bool masking = false;   // a mask, a score bias or segments
  Index model_width = 0;  // 0: attention alone
  Index vocabulary = 0;
  bool trains = false;
  Index heads = 2;
};

GpuUse use_of_model(const ModelConfig& config, DType dtype, bool trains);

/// Throws WrongGpu, naming the family, if one differs from the CPU. It does nothing for the CPU itself.
void require_right_kernels(Device device, const GpuUse& use);

/// Once for each formula whose rule could not be compiled, or failed its check.
void warn_of_failed_rules(const std::vector<Variant>& variants);

}  // namespace tacet::apps
