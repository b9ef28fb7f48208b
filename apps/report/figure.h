#pragma once

#include <map>
#include <string>

namespace tacet::apps {

/// A picture, and the numbers that it shows.
struct Figure {
  std::string title, svg, csv;
};

/// Gives each name one colour, in all the figures of a page.
class Palette {
 public:
  /// A class of canvas.cpp's style sheet. A name asks first for the colour of its hash, so it mostly has the
  /// same one on other pages too. Beyond seven names, colours come again, with dashed lines.
  const std::string& colour_of(const std::string& name);

 private:
  std::map<std::string, std::string> colours_;
};

}  // namespace tacet::apps
