// Internal: what the readers have to tell about data that they do not refuse.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace tacet::internal {

class Warnings {
 public:
  void add(const std::string& line) { add_once(line, line); }
  /// Only the first line for each cause is kept, since a thousand files may share one.
  void add_once(const std::string& cause, const std::string& line) {
    if (causes_.insert(cause).second) lines_.push_back(line);
  }

  const std::vector<std::string>& lines() const { return lines_; }

 private:
  std::set<std::string> causes_;
  std::vector<std::string> lines_;
};

}  // namespace tacet::internal
