// Internal: a run's config.json, and the vocabulary that must fit it.
#pragma once

#include "nn/data/corpus.h"
#include "nn/train/recipe.h"

namespace tacet::internal {

inline constexpr Index run_format_version = 3;  // migration.h reads the earlier ones

struct RunConfig {
  Recipe recipe;
  std::string preset, from;            // where the recipe and the first weights came from
  std::string data;                    // the text's path; empty for the built-in one
  std::vector<std::string> more_data;  // the texts that are joined to it
  std::string fingerprint;             // the hash of the text's tokens
  std::string from_fingerprint;        // and of the first weights, if they are another run's
  Device device = Device::cpu;         // with these two, the same bits come again
  Index threads = 1;
  Index dropout_hash = 2;  // 1 in runs of the first release, whose bits only the CPU still draws
  std::vector<std::string> valid_data, test_data;  // these and the rest are as in DataRequest
  std::string text_key;
  DataFormat format = DataFormat::by_extension;
  SplitsBy splits = SplitsBy::names;
  HeldOutSample held_out_sample = HeldOutSample::spread;
  bool repeats_files = false;

  DataRequest data_request() const;
  void set_data(const DataRequest& request);
};

std::string serialised(const RunConfig& config);

/// These throw, naming the file, if it is missing, damaged, inconsistent or of a newer format.
RunConfig config_of_run(const std::string& folder);
std::shared_ptr<const Tokenizer> tokenizer_of_run(const std::string& folder, const Recipe& recipe);

/// "width 64, not 128" for the first setting that differs; empty if none does.
std::string first_difference(const Recipe& had, const Recipe& wanted);

}  // namespace tacet::internal
