#include "apps/check/first_use.h"

#include <filesystem>
#include <fstream>
#include <utility>

#include "apps/command.h"
#include "engine/allocator.h"
#include "engine/backend.h"
#include "engine/check.h"
#include "engine/device.h"
#include "engine/random.h"

namespace tacet::apps {
namespace {

namespace fs = std::filesystem;

/// One file for each build, card and driver; empty if there is nowhere to keep it.
fs::path verdict_file() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  const bool has_cache = cache != nullptr && *cache != '\0';
  if (!has_cache && home == nullptr) return {};
  const fs::path program = "/proc/self/exe";
  const std::string meeting = fmt::format("{} {} {} {}", fs::file_size(program),
                                          fs::last_write_time(program).time_since_epoch().count(),
                                          describe(Device::cuda), internal::gpu_search().software);
  return (has_cache ? fs::path(cache) : fs::path(home) / ".cache") / "tacet" /
         fmt::format("gpu-{:016x}.txt", Random(0).fork(meeting).word());
}

/// A line is `agrees FAMILY` or `differs FAMILY`. If the file cannot be written, the next process checks
/// again.
class Verdicts {
 public:
  Verdicts() {
    std::ifstream file(path_);
    for (std::string line; std::getline(file, line);) lines_.insert(line);
  }

  const fs::path& path() const { return path_; }
  bool differs(const std::string& family) const { return lines_.contains("differs " + family); }
  bool knows(const std::string& family) const {
    return differs(family) || lines_.contains("agrees " + family);
  }

  void add(const std::string& family, bool agrees) {
    const std::string line = (agrees ? "agrees " : "differs ") + family;
    lines_.insert(line);
    std::error_code ignored;
    fs::create_directories(path_.parent_path(), ignored);
    std::ofstream(path_, std::ios::app) << line + '\n';
  }

 private:
  fs::path path_ = verdict_file();
  std::set<std::string> lines_;
};

bool agrees_with_cpu(const KernelFamily& family) {
  try {
    return family.agrees();
  } catch (const Error&) {
    throw;  // the user's input, or too little memory, which says nothing of the kernels
  } catch (const std::runtime_error& error) {
    throw WrongGpu(
        fmt::format("on {}, the kernels of {} fail: {}", describe(Device::cuda), family.name, error.what()));
  }
}

}  // namespace

void require_right_kernels(Device device, const GpuUse& use) {
  if (device == Device::cpu || internal::gpu_search().software.empty()) return;  // a stand-in has no driver
  static Verdicts verdicts;
  bool checked = false;
  for (const KernelFamily& family : kernel_families(use)) {
    if (!verdicts.knows(family.name)) {
      if (!std::exchange(checked, true))
        note(fmt::format("checking the kernels on {} against the CPU, once", describe(Device::cuda)));
      verdicts.add(family.name, agrees_with_cpu(family));
    }
    if (verdicts.differs(family.name)) {
      throw WrongGpu(fmt::format("on {}, the kernels of {} differ from the CPU's (delete {} to check again)",
                                 describe(Device::cuda), family.name, verdicts.path().string()));
    }
  }
  if (checked) internal::allocator(Device::cuda).release_cache();
}

GpuUse use_of_model(const ModelConfig& config, DType dtype, bool trains) {
  return {.dtype = dtype,
          .variants = config.variants(),
          .head_width = config.width / config.heads,
          .model_width = config.width,
          .vocabulary = config.vocabulary,
          .trains = trains};
}

}  // namespace tacet::apps
