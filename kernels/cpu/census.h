// What many cores could make of some work, found on one. While a pool has a census, it cuts the work as it
// would for all its threads, but runs the pieces one after another and times each.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "kernels/types.h"

namespace tacet::kernels {

struct Census {
  Index shared_phases = 0;  // each ends at a barrier
  Index shared_pieces = 0;
  double shared_seconds = 0;    // of all those pieces
  double critical_seconds = 0;  // of each phase's busiest worker

  /// Gives each piece to the worker that would be free first.
  void take(Index pieces, int workers, const auto& job) {
    std::vector<double> busy(workers);
    for (Index piece = 0; piece < pieces; ++piece) {
      const auto freest = std::min_element(busy.begin(), busy.end());
      const auto start = std::chrono::steady_clock::now();
      job(piece, static_cast<int>(freest - busy.begin()));
      const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      *freest += seconds;
      shared_seconds += seconds;
    }
    ++shared_phases;
    shared_pieces += pieces;
    critical_seconds += *std::max_element(busy.begin(), busy.end());
  }
};

}  // namespace tacet::kernels
