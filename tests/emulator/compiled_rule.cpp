#include "tests/emulator/compiled_rule.h"

#include <dlfcn.h>

#include <map>

#include "engine/check.h"
#include "engine/io/files.h"
#include "tests/emulator/hardware.h"
#include "tests/support/temp_folder.h"

namespace tacet::kernels::emulator {

const CompiledRule* load_rule(const RuleRequest& request) {
  static std::map<std::string, CompiledRule> rules;
  if (!CompilingRules::is_on) return nullptr;
  const std::string source = source_of_rule(request);
  if (rules.contains(source)) return &rules.at(source);

  const testing::TempFolder folder;
  const std::string file = folder / fmt::format("rule{}", rules.size());
  internal::write_file(file + ".cpp", source);
  const std::string command = fmt::format(
      R"('{0}' -std=c++20 -shared -fPIC -fno-strict-aliasing -I'{1}' -I'{3}' -DTACET_GPU=emulator )"
      R"(-DTACET_EMULATED_HARDWARE='"tests/emulator/hardware.h"' '{2}.cpp' -o '{2}.so')",
      TACET_COMPILER, TACET_SOURCES, file, TACET_BUILD_FOLDER);
  require(std::system(command.c_str()) == 0, "GPU emulator: a rule does not compile");
  void* library = dlopen((file + ".so").c_str(), RTLD_NOW);
  if (library == nullptr) fail("GPU emulator: {}", dlerror());
  CompiledRule& rule = rules[source];
  rule.request = request;
  for (int n = 0; n < rule_kernel_count; ++n)
    rule.kernels[n] = dlsym(library, fmt::format("rule_kernel_{}", n).c_str());
  return &rule;
}

void launch_compiled(CudaStream, const void* kernel, const void* argument, std::size_t bytes, Index blocks,
                     int threads, int shared_bytes) {
  const auto enter = reinterpret_cast<void (*)(const void*)>(const_cast<void*>(kernel));
  launch_bytes({enter, blocks, threads, shared_bytes}, argument, bytes);
}

}  // namespace tacet::kernels::emulator
