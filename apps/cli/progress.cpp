#include "apps/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "apps/cli/command.h"

namespace tacet::apps {
namespace {

bool can_redraw_a_line() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string(kind) != "dumb");
}

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string format_duration(double seconds) {
  const long whole = std::lround(std::clamp(seconds, 0.0, 1e12));
  if (whole < 60) return fmt::format("{}s", whole);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

Progress::Progress(std::string label, Index total, Index done)
    : label_(std::move(label)), total_(total), first_(done), on_terminal_(can_redraw_a_line()) {}

void Progress::update(Index done, const std::string& detail) {
  if (done <= first_ || done > total_ || since_shown_.seconds() < (on_terminal_ ? 0.1 : 5.0)) return;
  since_shown_ = {};
  const double left =
      since_start_.seconds() * static_cast<double>(total_ - done) / static_cast<double>(done - first_);
  const std::string words = fmt::format("{}/{}  {}{}{} left", done, total_, detail,
                                        detail.empty() ? "" : "  ", format_duration(left));
  show_waiting_warnings();
  if (!on_terminal_) {
    note(label_ + " " + words);
    return;
  }
  const Index cells = 20, full = cells * done / total_;
  const std::string line =
      fmt::format("{} [{}{}] {}", label_, std::string(full, '='), std::string(cells - full, ' '), words);
  // A line that wraps could not be redrawn.
  std::fprintf(stderr, "\r%s\x1b[K", printable(line).substr(0, terminal_columns() - 1).c_str());
  showing_ = true;
}

void Progress::clear() {
  if (showing_) std::fputs("\r\x1b[K", stderr);
  showing_ = false;
}

}  // namespace tacet::apps
