#pragma once

#include <csignal>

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

}  // namespace tacet::apps
