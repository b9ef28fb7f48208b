#pragma once

#include <chrono>
#include <string>

#include "kernels/types.h"

namespace tacet::apps {

/// "42s", "3m 05s", "2h 10m"
std::string format_duration(double seconds);

/// Runs from when it is made.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - started_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point started_ = Clock::now();
};

/// Progress on standard error: a bar with the time left on a terminal, and a plain line now and then
/// elsewhere.
class Progress {
 public:
  /// `done` of `total` were finished before the clock started.
  Progress(std::string label, Index total, Index done = 0);
  ~Progress() { clear(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Cheap enough for every step. `detail` stands after the count, as in "loss 2.41".
  void update(Index done, const std::string& detail = "");
  /// Takes the bar off the screen until the next update. Call it before printing anything else.
  void clear();

 private:
  std::string label_;
  Index total_, first_;
  bool on_terminal_, showing_ = false;
  Stopwatch since_start_, since_shown_;
};

}  // namespace tacet::apps
