// Timing several pieces of work against each other.
#pragma once

#include <functional>
#include <vector>

#include "kernels/types.h"

namespace tacet::apps {

/// Makes what a piece of work needs, and returns the work, which owns it.
using Prepare = std::function<std::function<void()>()>;

struct Timing {
  double ms = 0, best_ms = 0;  // the median and the least of the rounds
  double ratio = 0;            // to the first piece of work: the median of the rounds' ratios
  double peak_mib = 0;         // the allocator's high-water mark, with all that was prepared
};

/// Warms each piece of work up with three calls, then times them in turn, round after round, so that a slow
/// spell of the machine falls on all alike. A round is one call on the CPU, and ten on the GPU.
std::vector<Timing> time_in_turns(Device device, const std::vector<Prepare>& pieces, Index rounds);

}  // namespace tacet::apps
