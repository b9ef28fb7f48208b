#include "ops/formula/vectors/definition.h"

#include "ops/formula/vectors/widths.h"
#include "ops/formula/words.h"

namespace tacet::internal::formula {
namespace {

LearnedTensor tensor_for(const Formula& bound, std::size_t n, Index heads) {
  using Source = LearnedTensor::Source;
  const Declaration& declared = bound.declarations[n];
  const DeclaredSizes sizes = sizes_of(bound, declared);
  LearnedTensor tensor{.shape = {heads, sizes.width}, .ordinary = {-1, 1}, .may_decay = false};
  if (declared.start != no_node) {  // `learned` and `token`
    if (declared.size == no_node) tensor.shape = {heads};
    tensor.ordinary = {-0.5, 0.5};
    tensor.start = [starts = starts_of(bound, n, heads)](Index h, Index) { return starts[h]; };
    tensor.is_near_start = true;
  }
  if (declared.projection != no_node)
    tensor.projection = bound.graph[declared.projection].input() - query_vector;
  switch (declared.kind) {
    case Declaration::token:
      tensor.source = Source::token_map;
      break;
    case Declaration::project:
      tensor.source = Source::projection;
      break;
    case Declaration::embedding:
      tensor.source = Source::embedding;
      break;
    case Declaration::first:
      tensor.source = Source::first_layer;
      break;
    case Declaration::previous:
      tensor.source = Source::previous_layer;
      break;
    case Declaration::conv:  // it starts as the identity
      tensor.shape = {heads, sizes.width, sizes.taps};
      tensor.ordinary = {-0.5, 0.5};
      tensor.start = [taps = sizes.taps](Index, Index column) { return column % taps == 0 ? 1.0 : 0.0; };
      break;
    case Declaration::matrix:
      tensor.shape = {heads, sizes.input_width, sizes.width};
      tensor.start_deviation = 1 / std::sqrt(static_cast<double>(sizes.input_width));
      tensor.ordinary = {-tensor.start_deviation, tensor.start_deviation};
      break;
    default:
      break;
  }
  return tensor;
}

}  // namespace

std::shared_ptr<const VectorPlan> VectorDefinition::plan(const Variant& variant,
                                                         const HeadSizes& sizes) const {
  constexpr std::size_t most_kept = 64;  // a schedule may give an option a new value at every step
  const std::pair key(constants_of(formula, variant, sizes.heads, sizes.width), sizes.value_width);
  if (plans_.contains(key)) return plans_.at(key);

  const auto made = std::make_shared<VectorPlan>(
      VectorPlan{formula.with_numbers(key.first).with_whole_powers_multiplied()});
  const Formula& bound = made->formula;
  for (std::size_t n = 0; n < bound.declarations.size(); ++n) {
    if (bound.declarations[n].kind == Declaration::option) continue;
    LearnedTensor& tensor = made->tensors.emplace_back(tensor_for(bound, n, sizes.heads));
    tensor.name = tensor.stored_name = tensor_name(bound.declarations[n]);
  }
  made->widths = widths_of(bound, sizes.width, sizes.value_width);
  made->order = bound.graph.needed_by({bound.result});
  made->runs = elementwise_runs(bound.graph, bound.result, made->widths, true);
  made->single_steps = elementwise_runs(bound.graph, bound.result, made->widths, false);
  for (const Id id : made->order) {
    const Node& node = bound.graph[id];
    if (node.op == Op::attend)
      made->calls.push_back({sizes.heads, made->widths[node.operands[0]], 1, made->widths[id]});
  }
  if (plans_.size() == most_kept) plans_.clear();
  return plans_[key] = made;
}

std::string VectorDefinition::tensor_name(const Declaration& declared) const {
  return is_part ? formula.source.name + "_" + declared.name : declared.name;
}

}  // namespace tacet::internal::formula
