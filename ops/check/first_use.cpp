#include "ops/check/first_use.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>

#include "engine/check.h"
#include "engine/random.h"
#include "engine/tape.h"
#include "kernels/cache_folder.h"
#include "kernels/cpu/system.h"

namespace tacet::internal {
namespace {

/// While one lives, this thread is in a check, and records on the tape even if its caller does not.
struct RunningCheck : Recording {
  static inline thread_local bool is_running = false;

  RunningCheck() { is_running = true; }
  ~RunningCheck() { is_running = false; }
};

/// One file for each build of the library; empty if there is nowhere to keep it.
std::filesystem::path verdict_file() {
  const std::filesystem::path folder = kernels::cache_folder();
  std::error_code error;
  const auto size = std::filesystem::file_size(kernels::own_library(), error);
  const auto time = std::filesystem::last_write_time(kernels::own_library(), error).time_since_epoch();
  if (folder.empty() || error) return {};
  return folder / fmt::format("gpu-{:016x}.txt", Random(size).fork(std::to_string(time.count())).word());
}

/// A line is a family's name with its card, a tab, and its fault if it has one.
std::map<std::string, std::string> read_verdicts(const std::filesystem::path& path) {
  std::map<std::string, std::string> faults;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = split(line, '\t');
    if (fields.size() == 2) faults[fields[0]] = fields[1];
  }
  return faults;
}

std::string run_check(const std::string& subject, const std::function<std::string()>& find_fault) {
  synchronize(Device::cuda);  // so that an error of earlier work is not blamed on these kernels
  if (announce_gpu_check != nullptr) announce_gpu_check();
  const RunningCheck running;
  try {
    std::string fault = find_fault();
    allocator(Device::cuda).release_cache();
    return fault;
  } catch (const Error&) {
    throw;  // the user's input, or too little memory, which says nothing of the kernels
  } catch (const std::runtime_error& error) {
    throw WrongGpu(fmt::format("{} fail: {}", subject, error.what()));
  }
}

}  // namespace

bool may_check_gpu() {
  if (RunningCheck::is_running || current_context().gpu().software.empty()) return false;
  const char* setting = std::getenv("TACET_GPU_CHECK");
  return setting == nullptr || std::string_view(setting) != "0";
}

void require_right_family(const std::string& name, const std::function<std::string()>& find_fault) {
  static const std::filesystem::path path = verdict_file();
  static std::map<std::string, std::string> faults = read_verdicts(path);
  static std::mutex mutex;
  const std::lock_guard lock(mutex);

  const std::string card = describe(Device::cuda);
  const std::string subject = fmt::format("on {}, the kernels of {}", card, name);
  const std::string key =
      fmt::format("{} (driver {:016x})", subject, Random(0).fork(current_context().gpu().software).word());
  if (!faults.contains(key)) {
    faults[key] = run_check(subject, find_fault);
    std::error_code ignored;  // if the file cannot be written, the next process checks again
    std::filesystem::create_directories(path.parent_path(), ignored);
    std::ofstream(path, std::ios::app) << key + '\t' + faults[key] + '\n';
  }
  if (faults[key].empty()) return;
  const std::string advice = path.empty() ? "" : fmt::format(" (delete {} to check again)", path.string());
  throw WrongGpu(fmt::format("{} differ from the CPU's: {}{}", subject, faults[key], advice));
}

std::string fault_of(const std::string& result, double error, double limit) {
  if (error <= limit) return "";
  return fmt::format("{} is off by {:.1e}, where {:.1e} is allowed", result, error, limit);
}

}  // namespace tacet::internal
