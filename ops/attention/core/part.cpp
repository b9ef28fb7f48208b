#include "ops/attention/core/part.h"

#include "ops/attention/core/fused.h"
#include "ops/attention/reference/attention.h"

namespace tacet::internal {
namespace {

Tensor dot_product_attention(AttentionCall& call) {
  call.k = call.with_cached("k", call.k);
  call.v = call.with_cached("v", call.v);
  call.presence = call.with_cached("presence", call.presence);
  return call.options.plain ? reference_attention(call) : run_rule(call, choose_rule(call));
}

}  // namespace

Shape LearnedTensor::shape_in_call(Index batch, Index keys) const {
  if (!is_by_token()) return shape;
  return shape.rank() == 1 ? Shape{batch, shape[0], keys} : Shape{batch, shape[0], keys, shape[1]};
}

Tensor LearnedTensor::starts() const {
  std::vector<double> values(shape.count());
  const Index columns = shape.count() / shape[0];
  for (Index i = 0; i < shape.count(); ++i) values[i] = start(i / columns, i % columns);
  return Tensor::from(values, shape);
}

Option per_option() {
  return {.name = "per", .summary = "one learned value for each", .choices = {"layer", "head"}};
}

Shape per_layer_or_head(const Variant& variant, const HeadSizes& sizes) {
  return {variant.word("per") == "head" ? sizes.heads : 1};
}

Base dot_product_base(std::string name, std::string summary) {
  Base base{{std::move(name), std::move(summary)}};
  base.options = {
      {.name = "gain", .summary = "multiplies every score", .preset = 1, .low = 1e-6, .high = 1e6}};
  base.takes_score_bias = true;
  base.attend = dot_product_attention;
  return base;
}

}  // namespace tacet::internal
