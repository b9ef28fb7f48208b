// Internal: from the paths that were asked for to the files of each split.
#pragma once

#include "nn/data/readers/source.h"

namespace tacet::internal {

using Sources = std::vector<Source>;

class Splits {
 public:
  /// Nothing is read yet but folders and the starts of token files. `as_bytes` is as for a Source.
  Splits(DataRequest request, bool as_bytes);
  Splits(const Splits&) = delete;
  Splits& operator=(const Splits&) = delete;

  /// With no validation files, the training text is cut in two.
  Sources train, valid, test;
  Warnings warnings;

  std::vector<Source*> all();
  /// Whether the first reader finds the same files, and makes the same of them.
  bool is_plain();

 private:
  void add_data(const std::string& path);
  void name_by_hand(const std::vector<std::string>& paths, Sources& split);
  void add_files(const std::string& folder, const std::vector<std::string>& files, Sources& split);
  void require_pipes_once() const;

  DataRequest request_;
  bool as_bytes_, has_walked_folder_ = false;
  std::set<std::string> named_by_hand_;  // as canonical paths
};

}  // namespace tacet::internal
