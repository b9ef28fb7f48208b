#include "apps/cli/console.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "engine/check.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::apps {

namespace {

std::vector<std::string> waiting_warnings;

}  // namespace

std::string with_escapes(std::string_view text, bool (*is_unwanted)(char32_t)) {
  std::string shown;
  while (!text.empty()) {
    const internal::CodePoint point = internal::first_code_point(text);
    const bool is_plain = point.state == internal::CodePoint::State::whole && !is_unwanted(point.value);
    for (const char byte : text.substr(0, point.bytes))
      shown += is_plain ? std::string(1, byte) : fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    text.remove_prefix(point.bytes);
  }
  return shown;
}

std::string printable(std::string_view text) {
  return with_escapes(
      text, [](char32_t c) { return (c < 0x20 && c != '\n' && c != '\t') || (c >= 0x7F && c < 0xA0); });
}

bool output_is_terminal() { return isatty(STDOUT_FILENO) == 1; }

void write_output(std::string_view text) {
  show_waiting_warnings();
  const std::string bytes = output_is_terminal() ? printable(text) : std::string(text);
  if (std::fwrite(bytes.data(), 1, bytes.size(), stdout) != bytes.size() || std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

void note(const std::string& line) {
  show_waiting_warnings();
  std::fprintf(stderr, "%s\n", printable(line).c_str());
}

void warn(const std::string& line) { note("warning: " + line); }

void warn_unless_refused(const std::string& line) { waiting_warnings.push_back(line); }
void drop_waiting_warnings() { waiting_warnings.clear(); }

void show_waiting_warnings() {
  for (const std::string& line : std::exchange(waiting_warnings, {})) warn(line);
}

void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);  // it gets the lowest free number
  }
}

}  // namespace tacet::apps
