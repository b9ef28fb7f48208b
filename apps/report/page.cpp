#include "apps/report/page.h"

#include <fmt/core.h>

#include "nn/data/unicode.h"

namespace tacet::apps {
namespace {

constexpr std::string_view page_style = R"(
:root { color-scheme: light dark; --paper: #fff; --ink: #1f2328; --rule: #d8dee4; --shade: #f6f8fa }
@media (prefers-color-scheme: dark) { :root { --paper: #0d1117; --ink: #e6edf3; --rule: #30363d; --shade: #161b22 } }
body { background: var(--paper); color: var(--ink); font: 15px/1.5 system-ui, sans-serif; max-width: 1160px;
       margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid var(--rule) }
p { max-width: 50em }
pre { background: var(--shade); padding: .8em; border-radius: 6px; white-space: pre-wrap; overflow-wrap: anywhere }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .3em .8em; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top }
th { background: var(--shade) }
.figures { display: flex; flex-wrap: wrap; gap: 16px; align-items: flex-start; margin: 1em 0 }
.figures svg { max-width: 100%; height: auto }
)";

/// The length of the character that `text` starts with; 0 if it is broken, or one that XML forbids.
std::size_t markup_character_length(std::string_view text) {
  const internal::CodePoint point = internal::first_code_point(text);
  const bool forbidden = point.value == 0xFFFE || point.value == 0xFFFF;
  return point.state != internal::CodePoint::State::whole || forbidden ? 0 : point.bytes;
}

}  // namespace

std::string escape_markup(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const std::size_t length = markup_character_length(text);
    const auto first = static_cast<unsigned char>(text[0]);
    if (length == 0) {
      safe += "\uFFFD";
    } else if (first < ' ' && first != '\n' && first != '\t') {
      safe += fmt::format("&#{};", 0x2400 + first);
    } else {
      switch (first) {
        case '&':
          safe += "&amp;";
          break;
        case '<':
          safe += "&lt;";
          break;
        case '>':
          safe += "&gt;";
          break;
        case '"':
          safe += "&quot;";
          break;
        case '\'':
          safe += "&#39;";
          break;
        default:
          safe += text.substr(0, length);
      }
    }
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return safe;
}

void Page::heading(std::string_view text) { body_ += fmt::format("<h2>{}</h2>\n", escape_markup(text)); }
void Page::paragraph(std::string_view text) { body_ += fmt::format("<p>{}</p>\n", escape_markup(text)); }
void Page::code(std::string_view text) { body_ += fmt::format("<pre>{}</pre>\n", escape_markup(text)); }

void Page::table(const std::vector<std::vector<std::string>>& rows) {
  body_ += "<div class=\"table\"><table>\n";
  for (const auto& row : rows) {
    body_ += "<tr>";
    for (const std::string& cell : row)
      body_ += fmt::format("<{0}>{1}</{0}>", &row == rows.data() ? "th" : "td", escape_markup(cell));
    body_ += "</tr>\n";
  }
  body_ += "</table></div>\n";
}

void Page::figures(const std::vector<std::string>& pictures) {
  body_ += "<div class=\"figures\">\n";
  for (const std::string& picture : pictures) body_ += picture;
  body_ += "</div>\n";
}

std::string Page::html() const {
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{0}</title>\n<style>{1}</style>\n</head>\n<body>\n<h1>{0}</h1>\n{2}</body>\n</html>\n",
      escape_markup(title_), page_style, body_);
}

}  // namespace tacet::apps
