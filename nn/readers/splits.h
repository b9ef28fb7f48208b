// Internal: from the paths that were asked for to the files of each split. A file is read once, and is in one
// split.
#pragma once

#include <map>
#include <set>

#include "nn/readers/folder.h"
#include "nn/readers/source.h"

namespace tacet::internal {

using Sources = std::vector<Source>;

class Splits {
 public:
  /// Nothing is read yet but folders, files' first bytes and samples of token files. `as_bytes` is as for a
  /// Source.
  Splits(DataRequest request, bool as_bytes);

  /// With no validation files, the training text is cut in two.
  Sources train, valid, test;
  Warnings warnings;

  std::vector<Source*> all();

 private:
  struct ChosenFile {
    std::string path;
    DataSplit split;
    bool is_in_folder;
  };

  void hold_out(const std::string& path, DataSplit split);
  void add_data(const std::string& path, const std::set<FileIdentity>& held_out);
  void add_file(const ChosenFile& file);
  DataFormat format_of(const std::string& path, bool any_holds_json_lines) const;

  DataRequest request_;
  std::vector<ChosenFile> files_;
  std::map<FileIdentity, ChosenFile> first_uses_;
};

}  // namespace tacet::internal
