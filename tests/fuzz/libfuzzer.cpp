// libFuzzer's way into targets.h. $TACET_FUZZ_TARGET names the target; fuzz.sh builds and runs this.
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "tests/fuzz/targets.h"

namespace {

tacet::testing::fuzz::Target chosen;

}  // namespace

/// With no target named, lists them. Otherwise writes the target's seeds into the last argument, the corpus.
extern "C" int LLVMFuzzerInitialize(const int* count,
                                    char*** arguments) {  // NOLINT(readability-identifier-naming)
  const char* name = std::getenv("TACET_FUZZ_TARGET");
  for (const auto& target : tacet::testing::fuzz::targets()) {
    if (name == nullptr) std::puts(target.name.c_str());
    if (name != nullptr && target.name == name) chosen = target;
  }
  if (chosen.name.empty()) std::exit(name == nullptr ? 0 : 2);
  for (std::size_t i = 0; i < chosen.seeds.size(); ++i)
    std::ofstream((*arguments)[*count - 1] + ("/seed" + std::to_string(i)), std::ios::binary)
        << chosen.seeds[i];
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* bytes,
                                      std::size_t size) {  // NOLINT(readability-identifier-naming)
  static const tacet::testing::TempFolder folder;
  chosen.accepts(folder, {bytes, size});
  return 0;
}
