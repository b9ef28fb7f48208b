// Internal: which files of a folder are data, and the one rule by which they are divided. If no file names a
// split, none is held out. If all do, those are the splits. Anything between is refused.
#pragma once

#include <map>

#include "nn/data/corpus.h"
#include "nn/readers/file_name.h"
#include "nn/readers/warnings.h"

namespace tacet::internal {

/// The same for every path and link to one file: its device and its inode.
using FileIdentity = std::pair<std::uint64_t, std::uint64_t>;
/// Empty if there is no such file. "-" is standard input.
std::optional<FileIdentity> identity_of_file(const std::string& path);

/// Paths within a folder, sorted.
using FileNames = std::vector<std::string>;

/// The paths of each split that has any. An undivided folder has only `none`.
using FolderSplits = std::map<DataSplit, std::vector<std::string>>;

/// The files in `taken` are passed over, whatever their names say.
FolderSplits splits_of_folder(const std::string& folder, const DataRequest& request,
                              const std::set<FileIdentity>& taken, Warnings& warnings);

void warn_of_left_out(const std::string& folder, const FileNames& names, const std::string& reason,
                      Warnings& warnings);

}  // namespace tacet::internal
