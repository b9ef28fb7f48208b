#include "kernels/cuda/nvrtc.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <sstream>
#include <string_view>
#include <vector>

#include "generated/kernel_headers.h"
#include "kernels/cache_folder.h"

namespace tacet::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::array options{"--std=c++20", "--ftz=true", "-default-device"};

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

/// The log, the PTX or the machine code.
std::string bytes_of(NvrtcProgram program, const std::string& getter) {
  std::size_t size = 0;
  require_success(nvrtc((getter + "Size").c_str(), program, &size));
  std::string bytes(size, '\0');
  require_success(nvrtc(getter.c_str(), program, bytes.data()));
  return bytes;
}

std::string text_of(NvrtcProgram program, const std::string& getter) {
  const std::string bytes = bytes_of(program, getter);
  return bytes.substr(0, bytes.find('\0'));
}

struct Target {
  bool is_machine_code;
  std::string option;
};

Target target_for(int capability) {
  int count = 0;
  require_success(nvrtc("nvrtcGetNumSupportedArchs", &count));
  std::vector<int> known(count);
  require_success(nvrtc("nvrtcGetSupportedArchs", known.data()));
  const char* setting = std::getenv("CUDA_FORCE_PTX_JIT");
  const bool wants_ptx = setting != nullptr && std::string_view(setting) == "1";
  if (wants_ptx || std::ranges::count(known, capability) == 0)
    return {false, "--gpu-architecture=compute_" + std::to_string(std::min(capability, 80))};
  return {true, "--gpu-architecture=sm_" + std::to_string(capability)};
}

std::string run_nvrtc(const std::string& source, const Target& target) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  std::string all_rules;
  for (const auto& header : kernel_headers) {
    names.push_back(header.path);
    texts.push_back(header.text);
    if (std::string_view(header.path).starts_with("kernels/math/rules/"))
      all_rules += std::string("#include \"") + header.path + "\"\n";
  }
  names.push_back("generated/rules.h");
  texts.push_back(all_rules.c_str());
  for (const char* standard : {"cmath", "concepts", "cstdint", "cstring", "type_traits"}) {
    names.push_back(standard);
    texts.push_back("#include \"kernels/cuda/nvrtc_prelude.h\"");
  }
  NvrtcProgram program = nullptr;
  require_success(nvrtc("nvrtcCreateProgram", &program, source.c_str(), "rule.cu",
                        static_cast<int>(names.size()), texts.data(), names.data()));
  const std::shared_ptr<NvrtcProgram> owner(&program,
                                            [](NvrtcProgram* made) { nvrtc("nvrtcDestroyProgram", made); });
  std::vector<const char*> words(options.begin(), options.end());
  words.push_back(target.option.c_str());
  if (nvrtc("nvrtcCompileProgram", program, static_cast<int>(words.size()), words.data()) != 0) {
    const std::string log = text_of(program, "nvrtcGetProgramLog");
    throw std::runtime_error("NVRTC says " + log.substr(0, log.find('\n')));
  }
  return target.is_machine_code ? bytes_of(program, "nvrtcGetCUBIN") : text_of(program, "nvrtcGetPTX");
}

/// Its name is a hash of all that is compiled, and of the compiler's version and options.
fs::path cache_file(const std::string& source, const Target& target) {
  int major = 0;
  int minor = 0;
  require_success(nvrtc("nvrtcVersion", &major, &minor));
  std::string everything = source + target.option + std::to_string(major) + "." + std::to_string(minor);
  for (const char* option : options) everything += option;
  for (const auto& header : kernel_headers) everything += header.text;
  const fs::path folder = cache_folder();
  const std::string name = "rule-" + std::to_string(std::hash<std::string>()(everything));
  return folder.empty() ? folder : folder / (name + (target.is_machine_code ? ".cubin" : ".ptx"));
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

std::string compile_for_card(const std::string& source, int capability) {
  const Target target = target_for(capability);
  const fs::path file = cache_file(source, target);
  if (std::ostringstream kept; kept << std::ifstream(file).rdbuf()) return kept.str();
  const std::string code = run_nvrtc(source, target);
  if (!file.empty()) keep(file, code);
  return code;
}

}  // namespace tacet::kernels::cuda
