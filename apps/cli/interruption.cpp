#include "apps/cli/interruption.h"

#include <atomic>

namespace tacet::apps {
namespace {

std::atomic<bool> stop_requested = false;

}  // namespace

Interruption::Interruption() {
  stop_requested = false;
  struct sigaction action {};
  action.sa_handler = [](int) { stop_requested = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &before_interrupt_);
  sigaction(SIGTERM, &action, &before_terminate_);
}

Interruption::~Interruption() {
  sigaction(SIGINT, &before_interrupt_, nullptr);
  sigaction(SIGTERM, &before_terminate_, nullptr);
}

bool Interruption::requested() { return stop_requested; }

std::runtime_error interrupted_at(Index step, const std::string& cure) {
  return std::runtime_error(
      "interrupted at step " + std::to_string(step) + "; " +
      (cure.empty() ? "nothing was saved, as there is no --out" : "it is saved: " + cure));
}

}  // namespace tacet::apps
