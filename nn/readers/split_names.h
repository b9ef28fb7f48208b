// Internal: the words by which a file's name tells its split.
#pragma once

#include <set>
#include <string>

namespace tacet::internal {

enum class DataSplit { none, train, valid, test };

/// "training", "validation" or "test".
std::string name_of_split(DataSplit split);

/// Those that whole words of a relative path name, as in "fineweb_train_01.bin", "myTestSet" or "val/a.txt".
std::set<DataSplit> splits_in_name(const std::string& path);

}  // namespace tacet::internal
