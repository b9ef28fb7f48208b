#include "apps/cli/interruption.h"

#include <atomic>
#include <chrono>

namespace tacet::apps {
namespace {

using SignalClock = std::chrono::steady_clock;

std::atomic<bool> stop_requested = false;
std::atomic<SignalClock::time_point> first_signal;

void on_signal(int number) {
  stop_requested = true;
  if (number == request_to_stop) return;
  SignalClock::time_point first{};
  if (first_signal.compare_exchange_strong(first, SignalClock::now())) return;
  // `timeout` and its like signal a process and then its group, so one signal may arrive twice.
  if (SignalClock::now() - first < std::chrono::milliseconds(20)) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

Interruption::Interruption() {
  stop_requested = false;
  first_signal = SignalClock::time_point{};
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &before_[i]);
}

Interruption::~Interruption() {
  for (std::size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &before_[i], nullptr);
}

bool Interruption::requested() { return stop_requested; }

}  // namespace tacet::apps
