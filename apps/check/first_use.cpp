#include "apps/check/first_use.h"

#include <set>
#include <utility>

#include "apps/cli/command.h"
#include "engine/check.h"
#include "nn/optim/training_families.h"
#include "ops/attention/core/catalogue.h"
#include "ops/check/attention_family.h"
#include "ops/check/op_families.h"
#include "ops/formula/weights/attend.h"

namespace tacet::apps {

void warn_of_failed_rules(const std::vector<Variant>& variants) {
  static std::set<const internal::Base*> warned;
  for (const Variant& variant : variants) {
    const internal::Base& base = internal::base_of(variant);
    if (base.formula && !base.formula->rule_failure.empty() && warned.insert(&base).second)
      warn(fmt::format("the formula '{}' takes the GPU's general path, which is slower, since {}", base.name,
                       base.formula->rule_failure));
  }
}

void require_right_kernels(Device device, const GpuUse& use) {
  if (device == Device::cpu) return;
  internal::announce_gpu_check = [] {
    static bool has_said = false;
    if (!std::exchange(has_said, true))
      note(fmt::format("checking the kernels on {} against the CPU, once", describe(Device::cuda)));
  };
  if (use.model_width > 0) {
    internal::require_right_loss(device, use.dtype, use.model_width, use.vocabulary);
    internal::require_right_mlp(device, use.dtype, use.model_width);
  }
  if (use.trains) {
    internal::require_right_optimisers(device);
    internal::require_right_graphs(device, use.dtype);
  }
  for (const Variant& variant : use.variants) {
    internal::require_right_attention(
        device, variant,
        {use.dtype, use.heads, use.head_width, use.value_width, use.time_stamps, use.masking});
  }
  warn_of_failed_rules(use.variants);
}

GpuUse use_of_model(const ModelConfig& config, DType dtype, bool trains) {
  return {.dtype = dtype,
          .variants = config.variants(),
          .head_width = config.width_of_head(),
          .model_width = config.width,
          .vocabulary = config.vocabulary,
          .trains = trains,
          .heads = config.heads};
}

}  // namespace tacet::apps
