#include "kernels/cpu/targets.h"

#include <cstdlib>
#include <string_view>

namespace tacet::kernels {
namespace {

const CpuTarget& widest_target() {
#ifdef __x86_64__
  const char* setting = std::getenv("TACET_CPU");
  const std::string_view limit = setting != nullptr ? setting : "";
  if (limit == "baseline" || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
    return baseline::target;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                          __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512bw");
  return has_avx512 && limit != "avx2" ? avx512::target : avx2::target;
#else
  return baseline::target;
#endif
}

}  // namespace

const CpuTarget& cpu_target(DType dtype) {
  static const CpuTarget& widest = widest_target();
  return dtype == DType::f64 ? exact::target : widest;
}

}  // namespace tacet::kernels
