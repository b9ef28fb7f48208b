#include "apps/cli/new_run_folder.h"

#include <filesystem>
#include <system_error>

#include "engine/check.h"
#include "engine/distributed/ranks.h"

namespace tacet::apps {
namespace {

constexpr const char* folder_of_runs = "runs";

/// False if something of that name exists.
bool make_new_folder(const std::string& path) {
  std::error_code error;
  const bool made = std::filesystem::create_directory(path, error);
  require(!error || error == std::errc::file_exists,
          "cannot make '{}' for the run: {}; name another folder with --out", path, error.message());
  return made;
}

}  // namespace

NewRunFolder::NewRunFolder() {
  const bool writes = this_rank() == 0;
  made_parent_ = writes && make_new_folder(folder_of_runs);
  Index number = 0;
  do {
    path_ = fmt::format("{}/train-{}", folder_of_runs, ++number);
    made_folder_ = writes && make_new_folder(path_);
  } while (!any_rank(made_folder_));
}

NewRunFolder::~NewRunFolder() {
  std::error_code not_empty;
  if (made_folder_) std::filesystem::remove(path_, not_empty);
  if (made_parent_) std::filesystem::remove(folder_of_runs, not_empty);
}

}  // namespace tacet::apps
