// Internal: a run's config.json, and the vocabulary that must fit it.
#pragma once

#include "nn/data/tokenizer.h"
#include "nn/train/recipe.h"

namespace tacet::internal {

inline constexpr Index run_format_version = 1;

struct RunConfig {
  Recipe recipe;
  std::string preset, from;       // where the recipe and the first weights came from
  std::string data, fingerprint;  // the text's path (empty: the built-in one), and the hash of its tokens
  Device device = Device::cpu;    // with these two, the same bits come again
  Index threads = 1;
  Index dropout_hash = 2;  // 1 in runs of the first release, whose bits only the CPU still draws
};

std::string serialised(const RunConfig& config);

/// These throw, naming the file, if it is missing, damaged, inconsistent or of a newer format.
RunConfig config_of_run(const std::string& folder);
std::shared_ptr<const Tokenizer> tokenizer_of_run(const std::string& folder, const Recipe& recipe);

/// "width 64, not 128" for the first setting that differs; empty if none does.
std::string first_difference(const Recipe& had, const Recipe& wanted);

}  // namespace tacet::internal
