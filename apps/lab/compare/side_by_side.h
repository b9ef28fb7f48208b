#pragma once

#include <deque>
#include <functional>

#include "apps/lab/compare/child.h"

namespace tacet::apps {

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
