#include "apps/lab/compare/child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <nlohmann/json.hpp>
#include <system_error>

#include "apps/cli/interruption.h"
#include "engine/check.h"
#include "kernels/cpu/system.h"

namespace tacet::apps {
namespace {

Words lines_starting_with(const std::string& text, const std::string& start) {
  Words found;
  for (const std::string& line : split(text, '\n')) {
    if (line.starts_with(start)) found.push_back(line.substr(start.size()));
  }
  return found;
}

}  // namespace

Child::Capture::Capture() : descriptor(kernels::open_nameless_file()) {
  if (descriptor < 0)
    throw std::system_error(errno, std::generic_category(), "cannot capture a run's output");
}

Child::Capture::~Capture() { close(descriptor); }

std::string Child::Capture::text() const {
  std::string text;
  std::array<char, 4096> piece{};
  for (ssize_t count = 0;
       (count = pread(descriptor, piece.data(), piece.size(), static_cast<off_t>(text.size()))) > 0;)
    text.append(piece.data(), count);
  return text;
}

Child::Child(const Words& words) {
  Words line{"tacet"};
  line.insert(line.end(), words.begin(), words.end());
  line.emplace_back("--json");
  std::vector<char*> pointers;
  for (std::string& word : line) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  const std::string program = kernels::own_program();

  process_ = fork();
  if (process_ < 0) throw std::system_error(errno, std::generic_category(), "cannot start a run");
  if (process_ > 0) return;
  // Other threads may have held locks at the fork, so from here on there are only system calls.
  kernels::signal_when_orphaned(request_to_stop);
  dup2(output_.descriptor, STDOUT_FILENO);
  dup2(errors_.descriptor, STDERR_FILENO);
  execv(program.c_str(), pointers.data());
  _exit(127);
}

Child::~Child() {
  ask_to_stop();
  reap(true);
}

void Child::ask_to_stop() const {
  if (!status_) kill(process_, request_to_stop);
}

bool Child::reap(bool wait) {
  int status = 0;
  if (!status_ && waitpid(process_, &status, wait ? 0 : WNOHANG) != 0) status_ = status;
  return status_.has_value();
}

Json Child::result() {
  reap(true);
  const int status = status_.value_or(0);
  if (WIFSIGNALED(status)) {
    throw std::runtime_error(fmt::format("killed by signal {}{}", WTERMSIG(status),
                                         WTERMSIG(status) == SIGKILL ? ", perhaps for want of memory" : ""));
  }
  if (status == 0) return Json::parse(output_.text());
  const Words complaints = lines_starting_with(errors_.text(), "tacet: ");
  if (complaints.empty()) throw std::runtime_error(fmt::format("exit status {}", WEXITSTATUS(status)));
  if (WEXITSTATUS(status) == 2) throw Error(complaints.back());
  throw std::runtime_error(complaints.back());
}

Words Child::warnings() const { return lines_starting_with(errors_.text(), "warning: "); }

std::string shell_command(const Words& words) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=:,./").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  std::string line = "tacet";
  for (const std::string& word : words) {
    const bool bare = !word.empty() && std::all_of(word.begin(), word.end(), plain);
    line += bare ? " " + word : fmt::format(" '{}'", listed(split(word, '\''), "'\\''"));
  }
  return line;
}

}  // namespace tacet::apps
