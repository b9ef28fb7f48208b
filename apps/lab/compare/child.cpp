#include "apps/lab/compare/child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <csignal>
#include <list>
#include <nlohmann/json.hpp>
#include <system_error>
#include <thread>
#include <utility>

#include "apps/cli/interruption.h"
#include "apps/cli/progress.h"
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

struct RunningErrand {
  Errand errand;
  Child child;
  Stopwatch watch;

  explicit RunningErrand(const Errand& errand) : errand(errand), child(errand.begin()) {}
};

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
  Words line = joined<std::string>({{"tacet"}, words, {"--json"}});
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

bool run_side_by_side(std::deque<Errand>& waiting, Index slots) {
  double expected = 1e-3;  // seconds in all; never 0
  for (const Errand& errand : waiting) expected += errand.seconds;
  double ended = 0;
  Index shown = 0;
  const Interruption interruption;
  Progress progress("all runs", 100);
  std::list<RunningErrand> running;
  while (!running.empty() || !waiting.empty()) {
    for (; !waiting.empty() && std::ssize(running) < slots; waiting.pop_front())
      running.emplace_back(waiting.front());
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (Interruption::requested()) {
      for (const RunningErrand& each : running) each.child.ask_to_stop();  // so that all save at once
      return false;
    }
    running.remove_if([&](RunningErrand& each) {
      if (!each.child.has_ended()) return false;
      progress.clear();
      each.errand.end(each.child, each.watch.seconds());
      ended += each.errand.seconds;
      return true;
    });
    double done = ended;
    for (const RunningErrand& each : running)
      done += std::min(each.watch.seconds(), 0.9 * each.errand.seconds);
    const auto percent = static_cast<Index>(100 * done / expected);
    if (percent != std::exchange(shown, percent)) progress.update(percent);
  }
  return true;
}

}  // namespace tacet::apps
