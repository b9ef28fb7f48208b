#include "apps/report/figure.h"

#include <algorithm>

#include "apps/report/canvas.h"
#include "engine/random.h"

namespace tacet::apps {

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
