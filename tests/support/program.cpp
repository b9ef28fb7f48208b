#include "tests/support/program.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/advice.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {
namespace {

/// Sends a standard stream to a file for as long as it lives.
class Redirection {
 public:
  Redirection(std::FILE* stream, const std::string& path) : stream_(stream), saved_(dup(fileno(stream))) {
    std::fflush(stream_);
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
    dup2(file, fileno(stream_));
    close(file);
  }
  ~Redirection() {
    std::fflush(stream_);
    dup2(saved_, fileno(stream_));
    close(saved_);
  }
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;

 private:
  std::FILE* stream_;
  int saved_;
};

/// Makes a folder the working one for as long as it lives.
class WorkingFolder {
 public:
  explicit WorkingFolder(const std::string& path) { std::filesystem::current_path(path); }
  ~WorkingFolder() { std::filesystem::current_path(before_); }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;

 private:
  std::filesystem::path before_ = std::filesystem::current_path();
};

}  // namespace

bool Outcome::refused(const std::string& cause) const {
  return status == 2 && out.empty() && err.find('\n') + 1 == err.size() &&
         err.find(cause) != std::string::npos;
}

Outcome run_tacet(std::vector<std::string> arguments) {
  if (!arguments.empty() && std::count(arguments.begin(), arguments.end(), "--device") == 0)
    arguments.insert(arguments.begin() + 1, {"--device", "cpu"});
  const TempFolder folder;
  int status = 0;
  {
    const WorkingFolder working(folder.path());  // so that runs/ is made there, and goes with it
    const Redirection out(stdout, folder / "out"), err(stderr, folder / "err");
    const Advice of_library = advice();
    status = apps::run_command_line(arguments);
    advice() = of_library;
  }
  return {status, folder.read("out"), folder.read("err")};
}

apps::Json run_tacet_json(std::vector<std::string> arguments) {
  arguments.emplace_back("--json");
  const Outcome outcome = run_tacet(arguments);
  if (outcome.status != 0) throw std::runtime_error(outcome.err);
  return apps::Json::parse(outcome.out);
}

}  // namespace tacet::testing
