#pragma once

#include <string>

#include "kernels/types.h"

namespace tacet::apps {

/// A process's part of some numbered pieces of work.
struct Shard {
  Index index = 0, count = 1;

  /// From the I/N of --shard.
  static Shard named(const std::string& text);
  bool has(Index piece) const { return piece % count == index; }
};

}  // namespace tacet::apps
