#include "apps/check/first_use.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <utility>

#include "apps/cli/command.h"
#include "engine/check.h"
#include "engine/context.h"
#include "engine/device.h"
#include "engine/random.h"
#include "kernels/cache_folder.h"
#include "kernels/cpu/system.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/weights/attend.h"

namespace tacet::apps {
namespace {

namespace fs = std::filesystem;

/// One file for each build, card and driver; empty if there is nowhere to keep it.
fs::path verdict_file() {
  const fs::path folder = kernels::cache_folder();
  if (folder.empty()) return {};
  const fs::path program = kernels::own_program();
  const std::string meeting = fmt::format("{} {} {} {}", fs::file_size(program),
                                          fs::last_write_time(program).time_since_epoch().count(),
                                          describe(Device::cuda), internal::current_context().gpu().software);
  return folder / fmt::format("gpu-{:016x}.txt", Random(0).fork(meeting).word());
}

/// A line is a family's name, a tab, and its fault if it has one. If the file cannot be written, the next
/// process checks again.
class Verdicts {
 public:
  Verdicts() {
    std::ifstream file(path_);
    for (std::string line; std::getline(file, line);) {
      const std::vector<std::string> fields = split(line, '\t');
      if (fields.size() == 2) faults_[fields[0]] = fields[1];
    }
  }

  const fs::path& path() const { return path_; }
  bool knows(const std::string& family) const { return faults_.contains(family); }
  const std::string& fault_of(const std::string& family) const { return faults_.at(family); }

  void add(const std::string& family, const std::string& fault) {
    faults_[family] = fault;
    std::error_code ignored;
    fs::create_directories(path_.parent_path(), ignored);
    std::ofstream(path_, std::ios::app) << family + '\t' + fault + '\n';
  }

 private:
  fs::path path_ = verdict_file();
  std::map<std::string, std::string> faults_;
};

bool check_is_off() {
  const char* setting = std::getenv("TACET_GPU_CHECK");
  return setting != nullptr && std::string_view(setting) == "0";
}

std::string check_against_cpu(const KernelFamily& family) {
  try {
    return family.find_fault();
  } catch (const Error&) {
    throw;  // the user's input, or too little memory, which says nothing of the kernels
  } catch (const std::runtime_error& error) {
    if (family.printed) return error.what();
    throw WrongGpu(
        fmt::format("on {}, the kernels of {} fail: {}", describe(Device::cuda), family.name, error.what()));
  }
}

/// A formula's compiled rule that is wrong gives way to the general path.
void require_right_families(const GpuUse& use, bool& has_checked) {
  static Verdicts verdicts;
  for (const KernelFamily& family : kernel_families(use)) {
    if (!verdicts.knows(family.name)) {
      if (!std::exchange(has_checked, true))
        note(fmt::format("checking the kernels on {} against the CPU, once", describe(Device::cuda)));
      verdicts.add(family.name, check_against_cpu(family));
    }
    const std::string& fault = verdicts.fault_of(family.name);
    if (fault.empty()) continue;
    if (family.printed) {
      internal::base_of(*family.printed).formula->rule_failure =
          "its compiled kernels differ from the CPU's: " + fault;
      return require_right_families(use, has_checked);
    }
    throw WrongGpu(
        fmt::format("on {}, the kernels of {} differ from the CPU's: {} (delete {} to check again)",
                    describe(Device::cuda), family.name, fault, verdicts.path().string()));
  }
}

}  // namespace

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
  if (device == Device::cpu || internal::current_context().gpu().software.empty())
    return;  // a stand-in has no driver
  bool has_checked = false;
  if (check_is_off()) {
    kernel_families(use);  // which compiles the formulas
  } else {
    require_right_families(use, has_checked);
  }
  warn_of_failed_rules(use.variants);
  if (has_checked) internal::allocator(Device::cuda).release_cache();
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
