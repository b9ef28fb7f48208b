#include "python/native/gpu_check.h"

#include <cstdlib>
#include <set>

#include "apps/check/kernel_families.h"
#include "engine/device.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/weights/attend.h"

namespace tacet::python {
namespace {

/// A formula's compiled rule that is wrong gives way to the general path.
void check_families(const apps::GpuUse& use) {
  for (const apps::KernelFamily& family : apps::kernel_families(use)) {
    const std::string fault = family.find_fault();
    if (fault.empty()) continue;
    if (!family.printed) {
      throw std::runtime_error(fmt::format("on {}, the kernels of {} differ from the CPU's: {}",
                                           describe(Device::cuda), family.name, fault));
    }
    internal::base_of(*family.printed).formula->rule_failure =
        "its compiled kernels differ from the CPU's: " + fault;
    return check_families(use);
  }
}

}  // namespace

void require_right_kernels(const Variant& variant, const Named& inputs, int card) {
  static std::set<std::string> passed;
  const Tensor& q = inputs.at("q");
  if (q.device() == Device::cpu || q.count() == 0) return;
  const char* setting = std::getenv("TACET_GPU_CHECK");
  if (setting != nullptr && std::string_view(setting) == "0") return;

  const apps::GpuUse use{
      .dtype = q.dtype(),
      .variants = {variant},
      .head_width = q.size(3),
      .value_width = inputs.at("v").size(3),
      .time_stamps = inputs.contains("time"),
      .masking = inputs.contains("mask") || inputs.contains("score_bias") || inputs.contains("segment"),
      .heads = q.size(1)};
  const std::string name =
      fmt::format("{} {} {} {} {} {} {} {} {}", card, use.dtype, use.head_width, use.value_width,
                  use.time_stamps, use.masking, use.heads, variant.name(), variant.formula());
  if (passed.contains(name)) return;
  check_families(use);
  passed.insert(name);
}

}  // namespace tacet::python
