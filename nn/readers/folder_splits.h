// Internal: the one rule by which a folder is divided. If no file names a split, none is held out. If all
// do, those are the splits. Anything between is refused.
#pragma once

#include <map>
#include <set>

#include "nn/data/corpus.h"
#include "nn/readers/folder.h"
#include "nn/readers/split_names.h"

namespace tacet::internal {

/// The paths of each split that has any. An undivided folder has only `none`.
using FolderSplits = std::map<DataSplit, std::vector<std::string>>;

/// The files in `taken` are passed over, whatever their names say.
FolderSplits splits_of_folder(const std::string& folder, const DataRequest& request,
                              const std::set<FileIdentity>& taken, Warnings& warnings);

}  // namespace tacet::internal
