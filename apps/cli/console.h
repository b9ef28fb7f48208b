// The standard streams. Names and texts are the user's, or a model's, and must not steer the terminal.
#pragma once

#include <string>
#include <string_view>

namespace tacet::apps {

/// Spells out the unwanted characters, and any bytes that are not UTF-8, as in \x1b.
std::string with_escapes(std::string_view text, bool (*is_unwanted)(char32_t));
/// The same for every control character but line feeds and tabs.
std::string printable(std::string_view text);

/// To standard output: `printable` on a terminal, and as it is for a file or a pipe. Throws if that fails.
void write_output(std::string_view text);
bool output_is_terminal();

/// A line on standard error.
void note(const std::string& line);
void warn(const std::string& line);

/// A warning that waits for the command's first other output, so that a refusal is still a single line.
void warn_unless_refused(const std::string& line);
void show_waiting_warnings();
void drop_waiting_warnings();

/// Opens /dev/null for any of the three that is closed. Else the next file to be opened would take its place.
void fill_closed_streams();

}  // namespace tacet::apps
