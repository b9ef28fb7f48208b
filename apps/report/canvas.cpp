#include "apps/report/canvas.h"

#include <fmt/core.h>

#include <algorithm>

#include "apps/report/page.h"
#include "apps/report/table.h"
#include "engine/random.h"

namespace tacet::apps {
namespace {

/// The colours are Okabe and Ito's, which colour-blind readers can tell apart.
/// There are no CSS variables, since the programs that turn SVG into PDF for a paper do not know them.
constexpr std::string_view canvas_style =
    ".plot{font:12px system-ui,sans-serif;color:#1f2328}"
    ".plot *{fill:currentColor}.plot .paper{fill:#fff}.plot text{white-space:pre}"
    "@media(prefers-color-scheme:dark){.plot{color:#e6edf3}.plot .paper{fill:#0d1117}}"
    ".plot .title{font-size:14px;font-weight:600}.plot .small{font-size:10px}"
    ".plot .middle{text-anchor:middle}.plot .end{text-anchor:end}"
    ".plot .line,.plot .grid{fill:none;stroke:currentColor;stroke-width:1.8;stroke-linejoin:round}"
    ".plot .grid{stroke-width:1;opacity:.15}.plot .ribbon{opacity:.18}.plot circle{opacity:.75}"
    ".plot .dashed{stroke-dasharray:5 3}.plot .zero{stroke-width:1}.plot .unseen{opacity:.13}"
    ".plot .c0{color:#0072b2}.plot .c1{color:#e69f00}.plot .c2{color:#009e73}.plot .c3{color:#d55e00}"
    ".plot .c4{color:#cc79a7}.plot .c5{color:#56b4e9}.plot .c6{color:#8c8c8c}";

constexpr std::size_t series_colours = 7;
constexpr std::size_t grey_series = 6;

/// The class that gives the n-th series its colour.
std::string series_colour(std::size_t n) {
  return fmt::format("c{}{}", n % series_colours, n / series_colours % 2 == 1 ? " dashed" : "");
}

}  // namespace

void Canvas::text(Pixel at, std::string_view words, std::string_view style, double turn) {
  const std::string turned =
      turn == 0 ? "" : fmt::format(R"svg( transform="rotate({} {:.1f} {:.1f})")svg", turn, at.x, at.y);
  body_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" dy=".35em" class="{}"{}>{}</text>)", at.x, at.y, style,
                       turned, escape_markup(words));
}

void Canvas::dot(Pixel at, std::string_view style, std::string_view tip) {
  body_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" class="{}"><title>{}</title></circle>)", at.x,
                       at.y, style, escape_markup(tip));
}

void Canvas::path(const std::vector<Pixel>& points, std::string_view style) {
  std::string steps;
  for (const Pixel& point : points)
    steps += fmt::format("{}{:.1f} {:.1f}", steps.empty() ? 'M' : 'L', point.x, point.y);
  body_ += fmt::format(R"(<path d="{}" class="{}"/>)", steps, style);
}

std::string Canvas::svg(std::string_view title, double width, double height) const {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img" aria-label="{2}" width="{0:.0f}" )"
      R"(height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}"><style>{3}</style>)"
      R"(<rect width="100%" height="100%" class="paper"/><text x="8" y="18" class="title">{2}</text>{4}</svg>)"
      "\n",
      std::max(width, 1.25 * label_width(title) + 16), height, escape_markup(title), canvas_style, body_);
}

double label_width(std::string_view text) { return 6.8 * static_cast<double>(text_columns(text)); }

double widest_label(const std::vector<std::string>& labels) {
  double widest = 0;
  for (const std::string& label : labels) widest = std::max(widest, label_width(label));
  return widest;
}

const std::string& Palette::colour_of(const std::string& name) {
  if (colours_.contains(name)) return colours_.at(name);
  const std::size_t round = colours_.size() / series_colours * series_colours;
  const std::size_t wanted = name == "sm" ? grey_series : Random(0).fork(name).word() % grey_series;
  std::string colour;
  for (std::size_t turn = 0; turn < series_colours; ++turn) {
    colour = series_colour(round + (wanted + turn) % series_colours);
    if (std::ranges::none_of(colours_, [&](const auto& taken) { return taken.second == colour; })) break;
  }
  return colours_[name] = colour;
}

}  // namespace tacet::apps
