#include "nn/runs/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/runs/migration.h"
#include "nn/runs/run.h"

namespace tacet {
namespace internal {
namespace {

constexpr std::array all_run_files{
    run_files::vocabulary,  run_files::config, run_files::validation,  run_files::latest,
    run_files::best,        run_files::resume, run_files::metrics,     run_files::diverged,
    run_files::task_result, run_files::log,    run_files::task_figure, run_files::task_figure_data};

std::string draft_in(const std::string& folder) { return folder + "/.tacet-saving"; }
std::string finished_save_in(const std::string& folder) { return folder + "/.tacet-saved"; }
/// While a save holds this file, those in the run's own folder belong to the run that it replaces.
std::string replacing_mark_in(const std::string& save) { return save + "/replaces"; }

/// Other programs also call their files config.json and model.safetensors.
bool holds_foreign_model(const std::string& folder) {
  const std::string config = run_file(folder, run_files::config);
  if (path_exists(run_file(folder, run_files::vocabulary))) return false;
  if (!path_exists(config))
    return path_exists(run_file(folder, run_files::latest)) && !former_task_in(folder);
  return read_file(config).find("\"format_version\"") == std::string::npos;
}

}  // namespace

std::string run_file(const std::string& folder, const char* name) {
  const std::string placed = folder + "/" + name, waiting = finished_save_in(folder) + "/" + name;
  const bool replaced = path_exists(replacing_mark_in(finished_save_in(folder)));
  return replaced || (!path_exists(placed) && path_exists(waiting)) ? waiting : placed;
}

void require_room_for_run(const std::string& folder, bool force) {
  require(is_folder(folder) || !path_exists(folder),
          "'{}' is a file, and a run needs a folder; choose another name", folder);
  require(!holds_foreign_model(folder),
          "'{}' holds another program's model.safetensors or config.json; choose another folder", folder);
  for (const char* name : all_run_files) {
    require(force || !path_exists(run_file(folder, name)), "'{}' already holds a run (it has {}); {}", folder,
            name, advice().resume_or_replace);
  }
}

RunFolder::RunFolder(std::string path)
    : RunFolder(std::move(path), {all_run_files.begin(), all_run_files.end()}) {}

RunFolder::RunFolder(std::string path, std::vector<std::string> names)
    : path_(std::move(path)), names_(std::move(names)) {
  make_folder(path_);
  require(::access(path_.c_str(), R_OK | W_OK | X_OK) == 0, "cannot write to '{}'; check its permissions",
          path_);
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  try {
    // A file system without locks fails in some other way, and must still be usable.
    require(::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
            "another process is writing to '{}'; wait for it, or choose another folder", path_);
    settle();
  } catch (...) {
    ::close(descriptor_);
    throw;
  }
}

RunFolder::~RunFolder() { ::close(descriptor_); }

void RunFolder::update(const Write& write) const {
  const std::string draft = draft_in(path_);
  try {
    make_folder(draft);
    write(draft);
    std::filesystem::rename(draft, finished_save_in(path_));
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove_all(draft, ignored);  // on a full disk, the space is wanted
    throw;
  }
  ::fsync(descriptor_);
  settle();
}

void RunFolder::replace(const Write& write) const {
  update([&](const std::string& draft) {
    write(draft);
    write_file(replacing_mark_in(draft), "");
  });
}

/// It may itself be cut short at any point, and run again.
void RunFolder::settle() const {
  const std::string save = finished_save_in(path_);
  std::filesystem::remove_all(draft_in(path_));
  if (!path_exists(save)) return;
  if (path_exists(replacing_mark_in(save))) {
    for (auto name = names_.rbegin(); name != names_.rend(); ++name)
      std::filesystem::remove_all(path_ + "/" + *name);
    std::filesystem::remove(replacing_mark_in(save));
  }
  std::filesystem::remove(path_ + "/" + run_files::diverged);  // it spoke of the state before this save
  for (const std::string& name : names_) {
    if (path_exists(save + "/" + name)) std::filesystem::rename(save + "/" + name, path_ + "/" + name);
  }
  ::fsync(descriptor_);
  std::filesystem::remove_all(save);
}

}  // namespace internal

bool holds_run(const std::string& folder) {
  return std::any_of(internal::all_run_files.begin(), internal::all_run_files.end(), [&](const char* name) {
    return internal::path_exists(internal::run_file(folder, name));
  });
}

}  // namespace tacet
