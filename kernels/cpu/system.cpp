#include "kernels/cpu/system.h"

#include <dlfcn.h>
#include <unistd.h>

#include <fstream>

#if defined(__linux__) && !defined(TACET_PORTABLE)
#define TACET_LINUX
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#else
#include <fcntl.h>

#include <cstdlib>
#include <filesystem>
#endif

namespace tacet::kernels {

// Where these files are missing, nothing is read.

std::string processor_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

std::size_t usable_memory() {
  const auto installed = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE));
  std::size_t allowed = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> allowed;
  return allowed > 0 && allowed < installed ? allowed : installed;
}

/// Version 2 of control groups has both numbers in one file, and version 1 a file for each. Without a quota
/// the first is "max" or −1.
std::optional<int> cores_in_quota(const std::string& control_groups) {
  long quota = 0;
  long period = 0;
  if (!(std::ifstream(control_groups + "/cpu.max") >> quota >> period)) {
    std::ifstream(control_groups + "/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(control_groups + "/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return {};
  return static_cast<int>((quota + period - 1) / period);
}

#ifdef TACET_LINUX

int current_core() { return sched_getcpu(); }

void leave_core(int core) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

void ask_for_huge_pages(void* block, std::size_t bytes) { madvise(block, bytes, MADV_HUGEPAGE); }

/// It stays this very program, even if a new build replaces the file.
std::string own_program() { return "/proc/self/exe"; }

std::string own_library() {
  Dl_info ours{}, program{};
  dladdr(reinterpret_cast<void*>(&own_library), &ours);
  dladdr(reinterpret_cast<void*>(getauxval(AT_ENTRY)), &program);  // NOLINT(performance-no-int-to-ptr)
  return ours.dli_fbase == program.dli_fbase ? own_program() : ours.dli_fname;
}

int open_nameless_file() { return memfd_create("tacet", MFD_CLOEXEC); }

void signal_when_orphaned(int signal) { prctl(PR_SET_PDEATHSIG, signal); }

#else

int current_core() { return -1; }
void leave_core(int) {}
void ask_for_huge_pages(void*, std::size_t) {}

std::string own_library() {
  Dl_info found{};
  return dladdr(reinterpret_cast<void*>(&own_library), &found) != 0 ? found.dli_fname : "";
}

/// The loader of macOS knows the path. That of glibc only repeats the first word of the command line.
std::string own_program() {
  return std::filesystem::exists("/proc/self/exe") ? "/proc/self/exe" : own_library();
}

int open_nameless_file() {
  std::string path = std::filesystem::temp_directory_path() / "tacet-XXXXXX";
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) return -1;
  unlink(path.c_str());
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return descriptor;
}

void signal_when_orphaned(int) {}

#endif

}  // namespace tacet::kernels
