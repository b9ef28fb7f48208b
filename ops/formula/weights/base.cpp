#include "ops/formula/weights/base.h"

#include <filesystem>

#include "engine/check.h"
#include "generated/bundled_formulas.h"
#include "ops/formula/weights/attend.h"
#include "ops/formula/weights/parse.h"

namespace tacet::internal::formula {
namespace {

constexpr double largest_option = 1e38;
constexpr double longest_table = 65536;

/// Its first line, if that is a comment.
std::string summary_of(const Source& source) {
  const std::string first = source.line(1);
  const std::size_t start = first.find_first_not_of("# \t");
  return first.starts_with('#') && start != std::string::npos ? first.substr(start) : "a formula";
}

/// A declaration's start in each head.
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

Index size_of_table(const Formula& bound, const Declaration& table) {
  const double size = bound.graph[table.size].number;
  if (!(size >= 1 && size <= longest_table && size == std::floor(size)))
    bound.source.refuse(
        table.position,
        fmt::format("a table's size must be a whole number from 1 to {}, not {}", longest_table, size));
  return static_cast<Index>(size);
}

std::vector<LearnedTensor> tensors_of(const Formula& bound, Index heads) {
  std::vector<LearnedTensor> tensors;
  for (std::size_t n = 0; n < bound.declarations.size(); ++n) {
    const Declaration& declared = bound.declarations[n];
    if (declared.kind == Declaration::option) continue;
    const std::vector<double> starts = starts_of(bound, n, heads);
    tensors.push_back({.name = declared.name,
                       .shape = declared.kind == Declaration::table
                                    ? Shape{heads, size_of_table(bound, declared)}
                                    : Shape{heads},
                       .ordinary = {0, declared.kind == Declaration::learned ? 0.25 : 1},
                       .start = [starts](Index h, Index) { return starts[h]; },
                       .is_by_token = declared.kind == Declaration::token,
                       .is_near_start = true});
  }
  return tensors;
}

}  // namespace

Base describe(std::string_view name, std::string_view text) {
  const auto definition = std::make_shared<const Definition>(parse_weight(Source(name, text)));
  const Formula& formula = definition->formula;
  Base base = dot_product_base(formula.source.name, summary_of(formula.source));
  for (const Declaration& declared : formula.declarations) {
    if (declared.kind != Declaration::option) continue;
    const double preset = formula.graph[declared.start].number;
    if (!(std::abs(preset) <= largest_option))
      formula.source.refuse(declared.position, "an option must be from -1e38 to 1e38");
    base.options.push_back({.name = declared.name,
                            .summary = "a constant of the formula",
                            .preset = preset,
                            .low = -largest_option,
                            .high = largest_option});
  }
  base.own_positions = formula.own_positions;
  base.pairs_query_with_key = formula.uses(Op::at_query);
  base.takes_score_bias = formula.reads(score);
  base.learned = [definition](const Variant& variant, const HeadSizes& sizes) {
    Compiled& compiled = definition->compiled(variant, sizes.heads, sizes.width);
    if (!compiled.tensors) compiled.tensors = tensors_of(compiled.formula, sizes.heads);
    return *compiled.tensors;
  };
  base.on_rule = [ignores_shift = formula.ignores_shift()](const AttentionCall&, RuleInputs& rule) {
    rule.ignores_shift = ignores_shift;
  };
  base.reference = reference_weights;
  base.attend = attend_by_formula;
  base.formula = definition;
  base.text = formula.source.text;
  return base;
}

std::vector<Base> bundled() {
  std::vector<Base> bases;
  for (const auto& file : bundled_formulas)
    bases.push_back(describe(std::filesystem::path(file.path).stem().string(), file.text));
  return bases;
}

}  // namespace tacet::internal::formula
