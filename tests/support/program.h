// Running `tacet` inside the test's own process.
#pragma once

#include <string>
#include <vector>

#include "apps/cli/command.h"

namespace tacet::testing {

struct Outcome {
  int status = 0;
  std::string out, err;

  /// Whether this is how bad input must end: status 2, and one line that mentions `cause`.
  bool refused(const std::string& cause) const;
};

/// On the CPU unless --device is given, so that a machine with a GPU, or the emulator, sees the same figures.
Outcome run_tacet(std::vector<std::string> arguments);

/// The same with --json, parsed. Throws, with the program's complaint, unless it succeeds.
apps::Json run_tacet_json(std::vector<std::string> arguments);

}  // namespace tacet::testing
