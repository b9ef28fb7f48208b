#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <string_view>

#include "apps/cli/command.h"
#include "kernels/cpu/blas_memory.h"

#ifdef __linux__
namespace {

/// As OpenBLAS counts them. `getenv` does not work this early.
std::size_t first_blas_threads(char** environment) {
  constexpr std::string_view setting = "OMP_NUM_THREADS=";
  const auto cores = static_cast<std::size_t>(sysconf(_SC_NPROCESSORS_CONF));
  std::size_t asked = 0;
  for (; *environment != nullptr; ++environment) {
    const std::string_view entry = *environment;
    if (entry.starts_with(setting))
      std::from_chars(entry.data() + setting.size(), entry.data() + entry.size(), asked);
  }
  return asked > 0 ? std::min(asked, cores) : cores;
}

void require_room_to_start(int, char**, char** environment) {
  if (tacet::kernels::has_room_for_blas(first_blas_threads(environment))) return;
  const std::string_view line = tacet::apps::out_of_memory_line;
  _exit(write(STDERR_FILENO, line.data(), line.size()) > 0 ? 2 : 1);
}

/// The loader calls what this section lists before it sets up any shared library.
[[gnu::section(".preinit_array"), gnu::used]] constexpr auto before_libraries = require_room_to_start;

}  // namespace
#endif

int main(int count, char** words) { return tacet::apps::run_command_line({words + 1, words + count}); }
