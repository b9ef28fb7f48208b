// Internal: which files of a folder are data, and which split each belongs to.
#pragma once

#include <string>
#include <vector>

#include "nn/data/readers/warnings.h"

namespace tacet::internal {

/// Paths, sorted by name. Files whose names tell no split are `train`.
struct FolderSplits {
  std::vector<std::string> train, valid, test;
};

/// Whether it has train.txt and valid.txt. Then those and test.txt are all that is read.
bool is_plain_folder(const std::string& folder);

/// Warns of each file that is left out, unless it is hidden or the system's. Throws if names are ambiguous.
FolderSplits splits_of_folder(const std::string& folder, Warnings& warnings);

}  // namespace tacet::internal
