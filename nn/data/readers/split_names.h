// Internal: the words by which a file's name tells its split.
#pragma once

#include <set>
#include <string>

namespace tacet::internal {

enum class DataSplit { none, train, valid, test };

/// Those that a relative path names, such as "fineweb_train_000001.bin" or "val/a.txt". The outermost folder
/// or file that names any decides. Only whole words count, unless `by_beginnings`: then "valdata.txt" does
/// too, but so does "valentine.txt".
std::set<DataSplit> splits_in_name(const std::string& path, bool by_beginnings = false);

}  // namespace tacet::internal
