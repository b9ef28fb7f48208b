#include "apps/lab/compare/side_by_side.h"

#include <chrono>
#include <list>
#include <thread>
#include <utility>

#include "apps/cli/interruption.h"
#include "apps/cli/progress.h"

namespace tacet::apps {
namespace {

struct RunningErrand {
  Errand errand;
  Child child;
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();

  explicit RunningErrand(const Errand& errand) : errand(errand), child(errand.begin()) {}
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  }
};

}  // namespace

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
      each.errand.end(each.child, each.seconds());
      ended += each.errand.seconds;
      return true;
    });
    double done = ended;
    for (const RunningErrand& each : running) done += std::min(each.seconds(), 0.9 * each.errand.seconds);
    const auto percent = static_cast<Index>(100 * done / expected);
    if (percent != std::exchange(shown, percent)) progress.update(percent);
  }
  return true;
}

}  // namespace tacet::apps
