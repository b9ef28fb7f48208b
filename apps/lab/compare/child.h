// This program again, in a process of its own: a run that crashes or runs out of memory takes no other with
// it, and its peak memory is its own.
#pragma once

#include <sys/types.h>

#include <deque>
#include <functional>

#include "apps/cli/command.h"

namespace tacet::apps {

class Child {
 public:
  /// Starts `tacet WORDS --json`. It is asked to stop if this process dies.
  explicit Child(const Words& words);
  /// Asks it to stop, and waits while it saves.
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  bool has_ended() { return reap(false); }
  void ask_to_stop() const;

  /// Waits for the end, and returns what it printed. If it failed, this throws its complaint: as Error if
  /// that was about bad input.
  Json result();
  /// Those printed so far, without the word "warning".
  Words warnings() const;

 private:
  /// An unnamed file in memory. Unlike a pipe it never fills up, so nobody has to keep reading it.
  struct Capture {
    int descriptor;

    Capture();
    ~Capture();
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;
    std::string text() const;
  };
  bool reap(bool wait);

  Capture output_, errors_;
  pid_t process_;
  std::optional<int> status_;
};

/// `tacet WORDS`, quoted so that it can be pasted into a shell.
std::string shell_command(const Words& words);

/// One command for a child process.
struct Errand {
  double seconds;                // expected
  std::function<Words()> begin;  // called when its turn comes; it returns the command
  std::function<void(Child&, double seconds)> end;
};

/// Runs the errands in order, `slots` at a time, and shows the progress. An `end` may change `waiting`.
/// Returns false if it was interrupted.
bool run_side_by_side(std::deque<Errand>& waiting, Index slots);

}  // namespace tacet::apps
