// A self-contained HTML page, light or dark as the reader's system is. It loads nothing and runs no script.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tacet::apps {

/// Makes any bytes safe as text or as an attribute, in HTML and in SVG. Control characters become their
/// visible pictures, and broken UTF-8 becomes U+FFFD.
std::string escape_markup(std::string_view text);

/// Everything passed in is plain text and is escaped, except the pictures.
class Page {
 public:
  explicit Page(std::string title) : title_(std::move(title)) {}

  void heading(std::string_view text);
  void paragraph(std::string_view text);
  /// Keeps spaces and line breaks.
  void code(std::string_view text);
  /// The first row is the header.
  void table(const std::vector<std::vector<std::string>>& rows);
  /// SVG pictures from plot.h, side by side as far as they fit.
  void figures(const std::vector<std::string>& pictures);

  std::string html() const;

 private:
  std::string title_, body_;
};

}  // namespace tacet::apps
