// Where a run is saved when no --out names a folder.
#pragma once

#include <string>

namespace tacet::apps {

/// Makes the first of runs/train-1, runs/train-2, … that does not exist. Making it is what claims it, so
/// commands that start together get one each. Under a launcher every rank must construct one, and all get
/// the same path.
class NewRunFolder {
 public:
  NewRunFolder();
  /// Removes what it made, if nothing was saved there.
  ~NewRunFolder();
  NewRunFolder(const NewRunFolder&) = delete;
  NewRunFolder& operator=(const NewRunFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  bool made_folder_ = false, made_parent_ = false;
};

}  // namespace tacet::apps
