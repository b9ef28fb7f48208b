#include "ops/formula/words.h"

#include <filesystem>

#include "engine/check.h"
#include "generated/bundled_formulas.h"
#include "ops/formula/vectors/definition.h"
#include "ops/formula/vectors/parse.h"
#include "ops/formula/weights/base.h"

namespace tacet::internal::formula {
namespace {

constexpr double largest_option = 1e38;

/// Its first line, if that is a comment.
std::string summary_of(const Source& source) {
  const std::string first = source.line(1);
  const std::size_t start = first.find_first_not_of("# \t");
  return first.starts_with('#') && start != std::string::npos ? first.substr(start) : "a formula";
}

}  // namespace

Base describe(std::string_view name, std::string_view text) {
  const Source source(name, text);
  return is_vector_formula(source) ? describe_vectors(source) : describe_weights(source);
}

std::vector<Base> bundled() {
  std::vector<Base> bases;
  for (const auto& file : bundled_formulas)
    bases.push_back(describe(std::filesystem::path(file.path).stem().string(), file.text));
  return bases;
}

void add_what_is_declared(const Formula& formula, Part& word) {
  word.name = formula.source.name;
  word.summary = summary_of(formula.source);
  word.text = formula.source.text;
  word.own_positions = formula.own_positions;
  for (const Declaration& declared : formula.declarations) {
    if (declared.kind != Declaration::option) continue;
    const double preset = formula.graph[declared.start].number;
    if (!(std::abs(preset) <= largest_option))
      formula.source.refuse(declared.position, "an option must be from -1e38 to 1e38");
    word.options.push_back({.name = declared.name,
                            .summary = "a constant of the formula " + word.name,
                            .preset = preset,
                            .low = -largest_option,
                            .high = largest_option});
  }
}

std::map<int, double> constants_of(const Formula& formula, const Variant& variant, Index heads, Index width) {
  std::map<int, double> values{{head_count, heads}, {head_width, width}};
  for (int n = 0; n < std::ssize(formula.declarations); ++n) {
    const Declaration& declared = formula.declarations[n];
    if (declared.kind == Declaration::option) values[first_declared + n] = variant.number(declared.name);
  }
  return values;
}

std::vector<double> starts_of(const Formula& bound, std::size_t n, Index heads) {
  std::vector<double> starts;
  for (Index h = 0; h < heads; ++h) {
    const Formula of_head = bound.with_numbers({{head, h}});
    starts.push_back(of_head.graph[of_head.declarations[n].start].number);
    if (!(std::abs(starts.back()) <= largest_option))
      bound.source.refuse(
          bound.declarations[n].position,
          fmt::format("in head {} this starts at {}; a start must be from -1e38 to 1e38", h, starts.back()));
  }
  return starts;
}

}  // namespace tacet::internal::formula
