#include "ops/formula/weights/base.h"

#include "engine/check.h"
#include "ops/formula/weights/attend.h"
#include "ops/formula/weights/parse.h"
#include "ops/formula/words.h"

namespace tacet::internal::formula {
namespace {

constexpr double longest_table = 65536;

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
                       .source = declared.kind == Declaration::token ? LearnedTensor::Source::token_map
                                                                     : LearnedTensor::Source::parameter,
                       .is_near_start = true});
  }
  return tensors;
}

}  // namespace

Base describe_weights(const Source& source) {
  const auto definition = std::make_shared<const Definition>(parse_weight(source));
  const Formula& formula = definition->formula;
  Base base = dot_product_base(source.name, "");
  add_what_is_declared(formula, base);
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
  return base;
}

}  // namespace tacet::internal::formula
