#include "kernels/cuda/nvrtc.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <memory>
#include <sstream>
#include <vector>

#include "generated/kernel_headers.h"
#include "kernels/cache_folder.h"

namespace tacet::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::array options{"--std=c++20", "--gpu-architecture=compute_80", "--ftz=true", "-default-device"};

using NvrtcProgram = void*;

/// Calls one of NVRTC's functions, whose parameters must have exactly these types. Each returns 0 for
/// success. NVRTC is packaged apart from nvcc, so neither the build nor the program's start may depend on it.
template <class... Arguments>
int nvrtc(const char* function, Arguments... arguments) {
  const std::string file = "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000);
  static void* library =
      dlopen((TACET_CUDA_LIBRARIES "/" + file).c_str(), RTLD_NOW);  // the build's own, first
  if (library == nullptr) library = dlopen(file.c_str(), RTLD_NOW);
  void* symbol = library != nullptr ? dlsym(library, function) : nullptr;
  if (symbol == nullptr) throw std::runtime_error("the CUDA Toolkit's " + file + " was not found");
  return reinterpret_cast<int (*)(Arguments...)>(symbol)(arguments...);
}

void require_success(int result) {
  if (result != 0) throw std::runtime_error("NVRTC failed with error " + std::to_string(result));
}

/// The log, or the PTX.
std::string text_of(NvrtcProgram program, const std::string& getter) {
  std::size_t size = 0;
  require_success(nvrtc((getter + "Size").c_str(), program, &size));
  std::vector<char> text(size + 1);
  require_success(nvrtc(getter.c_str(), program, text.data()));
  return text.data();
}

std::string run_nvrtc(const std::string& source) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const auto& header : kernel_headers) {
    names.push_back(header.path);
    texts.push_back(header.text);
  }
  for (const char* standard : {"cmath", "concepts", "cstdint", "cstring", "type_traits"}) {
    names.push_back(standard);
    texts.push_back("#include \"kernels/cuda/nvrtc_prelude.h\"");
  }
  NvrtcProgram program = nullptr;
  require_success(nvrtc("nvrtcCreateProgram", &program, source.c_str(), "rule.cu",
                        static_cast<int>(names.size()), texts.data(), names.data()));
  const std::shared_ptr<NvrtcProgram> owner(&program,
                                            [](NvrtcProgram* made) { nvrtc("nvrtcDestroyProgram", made); });
  if (nvrtc("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data()) != 0) {
    const std::string log = text_of(program, "nvrtcGetProgramLog");
    throw std::runtime_error("NVRTC says " + log.substr(0, log.find('\n')));
  }
  return text_of(program, "nvrtcGetPTX");
}

/// Its name is a hash of all that is compiled, and of the compiler's version and options.
fs::path cache_file(const std::string& source) {
  int major = 0;
  int minor = 0;
  require_success(nvrtc("nvrtcVersion", &major, &minor));
  std::string everything = source + std::to_string(major) + "." + std::to_string(minor);
  for (const char* option : options) everything += option;
  for (const auto& header : kernel_headers) everything += header.text;
  const fs::path folder = cache_folder();
  return folder.empty() ? folder
                        : folder / ("rule-" + std::to_string(std::hash<std::string>()(everything)) + ".ptx");
}

/// Other processes may be reading or writing it. If it cannot be kept, the next one compiles again.
void keep(const fs::path& file, const std::string& text) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  const fs::path draft = file.string() + "." + std::to_string(getpid());
  if (std::ofstream(draft) << text << std::flush) fs::rename(draft, file, ignored);
  fs::remove(draft, ignored);
}

}  // namespace

std::string compile_to_ptx(const std::string& source) {
  const fs::path file = cache_file(source);
  if (std::ostringstream kept; kept << std::ifstream(file).rdbuf()) return kept.str();
  const std::string ptx = run_nvrtc(source);
  if (!file.empty()) keep(file, ptx);
  return ptx;
}

}  // namespace tacet::kernels::cuda
