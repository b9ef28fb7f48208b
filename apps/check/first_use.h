// Nobody should train for an hour on wrong gradients. So the first time that a build meets a card and its
// driver, each family of kernels that a command will use is checked against the CPU, and the result is
// remembered.
#pragma once

#include <stdexcept>

#include "apps/check/kernel_families.h"
#include "nn/models/model_config.h"

namespace tacet::apps {

/// The GPU cannot be trusted. A command throws it before it has written anything, so it can start again on
/// the CPU.
class WrongGpu : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws WrongGpu, naming the family, if one differs from the CPU. It does nothing for the CPU itself.
void require_right_kernels(Device device, const GpuUse& use);

/// Once for each formula whose rule could not be compiled, or failed its check.
void warn_of_failed_rules(const std::vector<Variant>& variants);

GpuUse use_of_model(const ModelConfig& config, DType dtype, bool trains);

}  // namespace tacet::apps
