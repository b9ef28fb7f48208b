// Internal: changing several of a run's files as one.
//
// A save writes its files into a draft folder. Renaming that folder is the one instant at which the save
// happens; its files are then moved into place. Whoever next locks the run deletes a draft, and finishes a
// move that was cut short.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tacet::internal {

namespace run_files {
inline constexpr const char* config = "config.json";
inline constexpr const char* vocabulary = "vocabulary.json";
inline constexpr const char* validation = "valid.safetensors";
inline constexpr const char* latest = "model.safetensors";
inline constexpr const char* best = "best.safetensors";
inline constexpr const char* resume = "resume.safetensors";
inline constexpr const char* metrics = "metrics.jsonl";
inline constexpr const char* log = "log.jsonl";
inline constexpr const char* diverged = "diverged.json";
inline constexpr const char* task_result = "result.json";
inline constexpr const char* task_figure = "trajectory.svg";
inline constexpr const char* task_figure_data = "trajectory.csv";
}  // namespace run_files

/// Where to read one of a run's files. Readers need no lock: each file is whole and describes itself.
std::string run_file(const std::string& folder, const char* name);

/// Throws, with advice, unless a new run may be put there.
void require_room_for_run(const std::string& folder, bool force);

/// The right to write to a run. It lasts as long as this object, or its process.
class RunFolder {
 public:
  /// Creates the folder if need be. Throws if another process holds it.
  explicit RunFolder(std::string path);
  /// The same for a folder that holds these files in the place of a run's. They come in this order, and go in
  /// the reverse, so the last is there only while all the others are.
  RunFolder(std::string path, std::vector<std::string> names);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  const std::string& path() const { return path_; }

  /// `write` fills the folder that it is given. Those files then take their places, all or none.
  using Write = std::function<void(const std::string& draft)>;
  void update(const Write& write) const;
  /// The same, and the files of any earlier run go.
  void replace(const Write& write) const;

 private:
  void settle() const;

  std::string path_;
  std::vector<std::string> names_;
  int descriptor_;
};

}  // namespace tacet::internal
