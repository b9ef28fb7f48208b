#include "kernels/cpu/targets.h"

#include <cstdlib>
#include <stdexcept>

namespace tacet::kernels {
namespace {

const CpuTarget& widest_target() {
#ifdef __x86_64__
  const std::string_view limit = users_cpu_limit();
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

std::string_view users_cpu_limit() {
  const char* setting = std::getenv("TACET_CPU");
  return setting != nullptr ? setting : "";
}

void require_known_cpu_limit() {
  for (const std::string_view known : {"", "baseline", "avx2", "avx512", "onednn"}) {
    if (users_cpu_limit() == known) return;
  }
  throw std::invalid_argument("TACET_CPU must be baseline, avx2, avx512 or onednn, or else not be set");
}

const CpuTarget& cpu_target(DType dtype) {
  static const CpuTarget& widest = widest_target();
  return dtype == DType::f64 ? exact::target : widest;
}

bool has_fast_bf16_pairs() {
#ifdef __x86_64__
  static const bool has_them = &cpu_target(DType::bf16) == &avx512::target && users_cpu_limit().empty() &&
                               __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd");
  return has_them;
#else
  return false;
#endif
}

}  // namespace tacet::kernels
