#include "apps/lab/inspect/show.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "apps/report/heat_map.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::apps {
namespace {

using Cells = std::vector<std::vector<std::string>>;

/// One number of a head: its key in the JSON, its column, and what it means.
struct HeadMeasure {
  const char *key, *column, *meaning;
  double (*of)(const HeadFindings&);
};

// clang-format off
constexpr HeadMeasure head_measures[] = {
    {"row_mass", "mass", "The mean sum of a row's weights. Softmax always gives 1.", [](const HeadFindings& h) { return h.row_mass.value(); }},
    {"dead_rows", "dead", "The share of rows with no weight at all.", [](const HeadFindings& h) { return h.dead_rows.value(); }},
    {"silent_tiles", "empty tiles", "The share of visible 16 × 16 tiles with no weight at all.", [](const HeadFindings& h) { return h.silent_tiles.value(); }},
    {"first_token_mass", "first", "The mean weight on a window's first token: the attention sink.", [](const HeadFindings& h) { return h.first_token_mass.value(); }},
    {"diagonal_weight", "self", "The mean weight of a token on itself.", [](const HeadFindings& h) { return h.diagonal_weight.value(); }},
    {"own_cosine", "cos(y,v)", "The mean cosine of a head's output, before xsa, and the token's own value.", [](const HeadFindings& h) { return h.own_cosine.value(); }},
    {"value_cosine", "cos(v,v)", "The mean cosine of the values of two different tokens.", [](const HeadFindings& h) { return h.value_cosine.value(); }},
    {"score_mean", "score", "The mean score of the visible pairs, after c and tau.", [](const HeadFindings& h) { return h.scores.mean(); }},
    {"score_deviation", "sd", "The standard deviation of those scores.", [](const HeadFindings& h) { return h.scores.deviation(); }},
    {"score_highest", "top", "The highest of those scores.", [](const HeadFindings& h) { return h.scores.highest(); }},
};
// clang-format on

double largest_activation(const LayerFindings& layer) {
  return std::max(-layer.stream.lowest(), layer.stream.highest());
}

Cells layer_cells(const std::vector<LayerFindings>& layers) {
  Cells rows{{"layer", "attention", "largest activation", "kurtosis"}};
  for (const LayerFindings& layer : layers) {
    rows.push_back({std::to_string(rows.size() - 1), layer.attention,
                    fmt::format("{:.3f}", largest_activation(layer)),
                    fmt::format("{:.2f}", layer.stream.kurtosis())});
  }
  return rows;
}

/// A row for each head, under the header `columns`.
template <class Cell>
Cells cells_by_head(const std::vector<LayerFindings>& layers, const std::vector<std::string>& columns,
                    Cell cell) {
  Cells rows{{"layer", "head"}};
  rows[0].insert(rows[0].end(), columns.begin(), columns.end());
  for (std::size_t layer = 0; layer < layers.size(); ++layer) {
    for (std::size_t head = 0; head < layers[layer].heads.size(); ++head) {
      rows.push_back({std::to_string(layer), std::to_string(head)});
      for (std::size_t i = 0; i < columns.size(); ++i)
        rows.back().push_back(cell(layers[layer].heads[head], i));
    }
  }
  return rows;
}

Cells head_cells(const std::vector<LayerFindings>& layers) {
  std::vector<std::string> columns;
  for (const HeadMeasure& measure : head_measures) columns.emplace_back(measure.column);
  return cells_by_head(layers, columns, [](const HeadFindings& head, std::size_t i) {
    return fmt::format("{:.3f}", head_measures[i].of(head));
  });
}

/// Empty if no layer has a learned tensor. Several values of one head are shown by their range.
Cells learned_cells(const std::vector<LayerFindings>& layers) {
  std::set<std::string> names;
  for (const LayerFindings& layer : layers) {
    for (const auto& entry : layer.heads[0].learned) names.insert(entry.first);
  }
  if (names.empty()) return {};
  const std::vector<std::string> columns(names.begin(), names.end());
  Cells rows = cells_by_head(layers, columns, [&](const HeadFindings& head, std::size_t i) {
    if (!head.learned.contains(columns[i])) return std::string();
    const std::vector<double>& values = head.learned.at(columns[i]);
    const auto [low, high] = std::minmax_element(values.begin(), values.end());
    return *low == *high ? fmt::format("{:.3g}", *low) : fmt::format("{:.3g}…{:.3g}", *low, *high);
  });
  std::erase_if(rows, [](const std::vector<std::string>& row) {
    return std::all_of(row.begin() + 2, row.end(), [](const std::string& cell) { return cell.empty(); });
  });
  return rows;
}

/// The heaviest weight on the page, but at least 1: all maps share this scale.
double full_weight(const std::vector<LayerFindings>& layers) {
  double full = 1;
  for (const LayerFindings& layer : layers) {
    for (const HeadFindings& head : layer.heads) {
      for (const double weight : head.map) full = std::fmax(full, std::abs(weight));
    }
  }
  return full;
}

/// A cell for each layer and head.
Figure overview_of(const std::vector<LayerFindings>& layers, const std::string& title,
                   Average HeadFindings::*measure) {
  HeatMap map{.title = title, .columns = layers[0].heads.size()};
  for (const LayerFindings& layer : layers) {
    map.row_labels.push_back(fmt::format("layer {}", map.row_labels.size()));
    for (const HeadFindings& head : layer.heads) map.values.push_back((head.*measure).value());
  }
  for (std::size_t head = 0; head < map.columns; ++head) map.column_labels.push_back(std::to_string(head));
  map.full = std::max(1.0, std::ranges::max(map.values));
  return draw(map);
}

/// Each token is shaded by 1 − the mass of its own row. Bytes that end inside a character wait for the next
/// token.
void add_silences(Page& page, const LayerFindings& layer, const std::vector<std::string>& tokens) {
  for (std::size_t number = 0; number < layer.heads.size(); ++number) {
    const std::vector<double>& masses = layer.heads[number].masses;
    if (std::ranges::min(masses) > 0.99) continue;
    internal::Utf8Stream stream;
    std::vector<ShadedPiece> pieces;
    for (std::size_t t = 0; t < tokens.size(); ++t) {
      const std::string text = stream.add(tokens[t]);
      pieces.push_back(
          {text.starts_with('\n') ? "↵" + text : text, 1 - masses[t]});  // or it has no width to shade
    }
    page.paragraph(fmt::format("Head {}: the darker a token, the more silent the head is there.", number));
    page.shaded_text(pieces);
  }
}

Json head_as_json(const HeadFindings& head) {
  Json found;
  for (const HeadMeasure& measure : head_measures) found[measure.key] = measure.of(head);
  for (const auto& [name, values] : head.learned)
    found.emplace(name, values.size() == 1 ? Json(values[0]) : Json(values));
  return found;
}

}  // namespace

std::string token_label(std::string_view bytes) {
  constexpr int longest = 14;
  std::string label;
  for (int count = 0; !bytes.empty(); ++count) {
    if (count == longest) return label + "…";
    const internal::CodePoint point = internal::first_code_point(bytes);
    const bool whole = point.state == internal::CodePoint::State::whole;
    if (!whole) {
      label += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    } else if (point.value == ' ' || point.value == '\n') {
      label += point.value == ' ' ? "␣" : "↵";
    } else {
      internal::append_utf8(label,
                            point.value < ' ' ? 0x2400 + point.value : point.value);  // control pictures
    }
    bytes.remove_prefix(whole ? point.bytes : 1);
  }
  return label;
}

std::string findings_as_text(const std::vector<LayerFindings>& layers) {
  const Cells learned = learned_cells(layers);
  return format_table(layer_cells(layers)) + "\n" + format_table(head_cells(layers)) +
         (learned.empty() ? "" : "\n" + format_table(learned));
}

Json findings_as_json(const std::vector<LayerFindings>& layers) {
  Json all = Json::array();
  for (const LayerFindings& layer : layers) {
    Json found{{"attention", layer.attention},
               {"largest_activation", largest_activation(layer)},
               {"kurtosis", layer.stream.kurtosis()}};
    for (const HeadMeasure& measure : head_measures) {
      Average over_heads;
      for (const HeadFindings& head : layer.heads) over_heads.add(measure.of(head));
      found[measure.key] = over_heads.value();
    }
    for (const HeadFindings& head : layer.heads) found["heads"].push_back(head_as_json(head));
    for (const auto& [key, plot] : layer.plots) {
      for (const Series& series : plot.series)
        found[key].push_back({{"name", series.name}, {"x", series.x}, {"y", series.y}});
    }
    all.push_back(std::move(found));
  }
  return all;
}

void add_findings(Page& page, const std::vector<LayerFindings>& layers,
                  const std::vector<std::string>& tokens, Index shown) {
  page.heading("Every head at a glance");
  page.paragraph("A row for each layer, and a column for each of its heads.");
  page.figures({overview_of(layers, "Mass of a row", &HeadFindings::row_mass),
                overview_of(layers, "Weight on the first token", &HeadFindings::first_token_mass),
                overview_of(layers, "Weight on the token itself", &HeadFindings::diagonal_weight)});

  page.heading("Layer by layer");
  page.paragraph(
      "A map has a row for each query and a column for each key. All share one scale. A blank cell is a "
      "weight of exactly 0, and a "
      "hidden one is a key that the query may not see. A head whose mass stays above 0.99 gets no shaded "
      "text.");
  HeatMap map{.columns = static_cast<std::size_t>(shown),
              .full = full_weight(layers),
              .square_root = true,
              .row_sums = true};
  for (Index t = 0; t < shown; ++t) map.row_labels.push_back(token_label(tokens[t]));
  map.column_labels = map.row_labels;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    std::vector<Figure> maps, plots;
    for (const HeadFindings& head : layers[i].heads) {
      map.title = fmt::format("Layer {}, head {}", i, maps.size());
      map.values = head.map;
      maps.push_back(draw(map));
    }
    for (auto [key, plot] : layers[i].plots) {
      plot.title += fmt::format(", layer {}", i);
      plots.push_back(draw(plot, page.palette()));
    }
    page.fold(fmt::format("Layer {}: {}", i, layers[i].attention), [&] {
      add_silences(page, layers[i], tokens);
      page.figures(maps);
      page.figures(plots);
    });
  }

  page.heading("Tables");
  page.fold("Outliers in the residual stream", [&] {
    page.paragraph("After each layer. A Gaussian's kurtosis is 3; a few huge values make it far larger.");
    page.table(layer_cells(layers));
  });
  page.fold("Heads", [&] {
    page.table(head_cells(layers));
    Cells meanings{{"column", "meaning"}};
    for (const HeadMeasure& measure : head_measures) meanings.push_back({measure.column, measure.meaning});
    page.table(meanings);
  });
  if (const Cells learned = learned_cells(layers); !learned.empty())
    page.fold("Learned values", [&] { page.table(learned); });
}

}  // namespace tacet::apps
