#include "apps/report/canvas.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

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

/// 1, 2 or 5 times a power of ten, so that about five fit in `span`.
double round_tick_step(double span) {
  const double unit = std::pow(10.0, std::floor(std::log10(span / 5))), ratio = span / 5 / unit;
  return unit * (ratio < 1.5 ? 1 : ratio < 3.5 ? 2 : ratio < 7.5 ? 5 : 10);
}

std::vector<double> even_ticks(double low, double high) {
  const double step = round_tick_step(high - low), first = std::ceil(low / step);
  std::vector<double> ticks;
  // Adding 0 turns −0 into 0.
  for (int i = 0; i < 12 && (first + i) * step <= high; ++i) ticks.push_back((first + i) * step + 0.0);
  return ticks;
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

Axis::Axis(const std::vector<double>& values, bool logarithmic, double from, double to)
    : logarithmic_(logarithmic), from_(from), to_(to) {
  std::vector<double> shown;
  for (const double value : values) {
    if (can_show(value)) shown.push_back(scaled(value));
  }
  if (shown.empty()) return;
  low_ = *std::min_element(shown.begin(), shown.end());
  high_ = *std::max_element(shown.begin(), shown.end());
  const double size = std::max(std::abs(low_), std::abs(high_));
  const double margin = high_ - low_ > 1e-6 * size ? 0.04 * (high_ - low_) : std::max(0.05 * size, 0.01);
  low_ -= margin;
  high_ += margin;
}

bool Axis::can_show(double value) const { return std::isfinite(value) && (!logarithmic_ || value > 0); }

double Axis::scaled(double value) const { return logarithmic_ ? std::log10(std::max(value, 1e-300)) : value; }

double Axis::operator()(double value) const {
  return from_ + (to_ - from_) * std::clamp((scaled(value) - low_) / (high_ - low_), 0.0, 1.0);
}

std::vector<double> Axis::ticks() const {
  if (!logarithmic_) return even_ticks(low_, high_);
  const double decades = high_ - low_;
  if (decades < 1) return even_ticks(std::pow(10.0, low_), std::pow(10.0, high_));
  std::vector<double> ticks;
  const int stride = static_cast<int>(std::ceil(decades / 7));
  for (int power = static_cast<int>(std::floor(low_)); power <= high_; power += stride) {
    for (const double factor : {1, 2, 5}) {
      const double place = power + std::log10(factor);
      if (place >= low_ && place <= high_ && (factor == 1 || decades < 3))
        ticks.push_back(factor * std::pow(10.0, power));
    }
  }
  return ticks;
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
