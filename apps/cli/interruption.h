#pragma once

#include <array>
#include <csignal>

namespace tacet::apps {

/// How `compare` asks its trials to stop. Ctrl-C reaches them too, and the two must not count as a second
/// signal.
inline constexpr int request_to_stop = SIGUSR1;

/// While it lives, the first Ctrl-C or SIGTERM only asks the process to stop. A second one ends it.
class Interruption {
 public:
  Interruption();
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  static bool requested();

 private:
  static constexpr std::array signals{SIGINT, SIGTERM, request_to_stop};
  std::array<struct sigaction, signals.size()> before_{};
};

}  // namespace tacet::apps
