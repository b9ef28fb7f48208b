// A model that trains in milliseconds, for tests of the commands and of the run's folder.
#pragma once

#include <map>

#include "tests/support/program.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {

/// A fresh folder with text.txt in it.
class SmallTraining : public TempFolder {
 public:
  SmallTraining();

  /// A command line from words between spaces, in which `@` stands for this folder and a slash.
  std::vector<std::string> words(const std::string& line) const;
  /// `train` with the preset `tiny` on the text for 12 steps with dropout, and then `more`, whose flags win.
  std::vector<std::string> train(const std::string& more) const;

  /// The bytes of every file below one of its folders.
  std::map<std::string, std::string> files(const std::string& folder) const;
  /// Replaces the first `old` in a file, which must have one.
  void edit(const std::string& name, const std::string& old, const std::string& replacement) const;
};

/// The step in a run's diverged.json, if it has one.
std::optional<Index> diverged_at(const std::string& folder);

}  // namespace tacet::testing
