// The GPU's kernels in families, each with a small calculation that the CPU can check.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ops/attention/variant.h"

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

struct KernelFamily {
  std::string name;                         // holds all that chooses its kernels
  std::function<std::string()> find_fault;  // empty if it agrees with the CPU
  std::optional<Variant> printed;  // if the kernels are this variant's printed rule, which can give way
};

/// Those on which the others build come first, so the first that differs is the one to blame.
std::vector<KernelFamily> kernel_families(const GpuUse& use);

}  // namespace tacet::apps
