#pragma once

#include <csignal>
#include <stdexcept>
#include <string>
#include "kernels/types.h"

namespace tacet::apps {

/// While it lives, Ctrl-C and SIGTERM do not end the process: they only ask it to stop.
class Interruption {
 public:
  Interruption();
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  static bool requested();

 private:
  struct sigaction before_interrupt_ {
  }, before_terminate_{};
};

/// What a training ends with. `cure` says how to continue it; without one, nothing was saved.
std::runtime_error interrupted_at(Index step, const std::string& cure);

}  // namespace tacet::apps
