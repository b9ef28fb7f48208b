// Internal: which files of a folder are data.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nn/readers/warnings.h"

namespace tacet::internal {

/// The same for every path and link to one file: its device and its inode.
using FileIdentity = std::pair<std::uint64_t, std::uint64_t>;
/// Empty if there is no such file. "-" is standard input.
std::optional<FileIdentity> identity_of_file(const std::string& path);

/// Paths within a folder, sorted.
using FileNames = std::vector<std::string>;

std::string path_in_folder(const std::string& folder, const std::string& name);

/// Whether it has train.txt and valid.txt.
bool is_plain_folder(const std::string& folder);
/// Of such a folder: those two, and test.txt. Warns of any other file that names a split.
FileNames plain_files_in(const std::string& folder, Warnings& warnings);

/// All that may be data, in subfolders too. Warns of each file that is left out, unless it is hidden or the
/// system's.
FileNames data_files_in(const std::string& folder, Warnings& warnings);

void warn_of_left_out(const std::string& folder, const FileNames& names, const std::string& reason,
                      Warnings& warnings);

}  // namespace tacet::internal
