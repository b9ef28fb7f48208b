// A vector formula as a word of a variant's name: a part if it calls `attend`, and else a base.
#include "engine/check.h"
#include "ops/attention/core/catalogue.h"
#include "ops/attention/parts/rope.h"
#include "ops/attention/reference/attention.h"
#include "ops/elementwise.h"
#include "ops/formula/vectors/definition.h"
#include "ops/formula/vectors/parse.h"
#include "ops/formula/words.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal::formula {
namespace {

void check_parts_of_base(const Variant& variant) {
  for (const Part& part : all_parts()) {
    const bool goes = part.name == "fir" || part.name == "rope" || part.name == "nope" || part.name == "xsa";
    require(goes || !variant.has(part.name),
            "attention '{}': {} has no scores, so of the hand-written parts it takes only fir, rope, nope "
            "and xsa; drop '{}'",
            variant.name(), variant.base(), part.name);
  }
}

/// Whether the mask hides nothing but padding, other documents and the future. To find out, it may wait for
/// the device.
bool is_padding_or_documents(const AttentionCall& call) {
  const Tensor& mask = call.masking.mask;
  const auto varies_along = [&](int axis) { return mask.size(axis) > 1 && mask.strides()[axis] != 0; };
  if (!mask || (!varies_along(1) && !varies_along(2))) return true;
  const Tensor seen = seen_keys(call);
  const Tensor places = Tensor::arange(0, call.queries(), seen.dtype(), seen.device());
  const Tensor start = cast(slice(call.masking.documents_for_filters(), 3, 0, 1), seen.dtype());
  const Tensor is_token = 1 - cast(call.masking.padding, seen.dtype());
  const Tensor linked =
      (1 - (places > unsqueeze(places, 1))) * equal(start, transpose(start)) * transpose(is_token);
  return sum(is_token * abs(seen - linked)).item() == 0;
}

void refuse_what_needs_weights(const AttentionCall& call) {
  require(call.options.causal && call.options.window == 0,
          "{} never calls attend and always looks backward, so it cannot be bidirectional or take a window",
          call.base.name);
  require(is_padding_or_documents(call),
          "{} never calls attend, so a mask can tell it only of padding and of documents", call.base.name);
}

}  // namespace

Base describe_vectors(const Source& source) {
  const auto definition = std::make_shared<const VectorDefinition>(parse_vectors(source));
  Base word;
  add_what_is_declared(definition->formula, word);
  word.vector_formula = definition;
  word.filters_queries = true;
  word.rotates = definition->formula.uses(Op::rope);
  if (word.rotates) word.options.push_back(rope_part::theta_option());
  word.learned = [definition](const Variant& variant, const HeadSizes& sizes) {
    return definition->plan(variant, sizes)->tensors;
  };
  if (definition->is_part) {
    word.check = [](const Variant& variant) {
      require(!variant.has("o"), "attention '{}': 'o' does not go with a part that is a formula",
              variant.name());
    };
    word.wraps = [definition](const AttentionCall& call) { return evaluate(*definition, call); };
    word.inner_calls = [definition](const Variant& variant, const HeadSizes& sizes) {
      std::vector<HeadSizes> calls = definition->plan(variant, sizes)->calls;
      for (HeadSizes& call : calls) call.length = sizes.length;
      return calls;
    };
    return word;
  }
  word.check = check_parts_of_base;
  word.attend = [definition](AttentionCall& call) {
    refuse_what_needs_weights(call);
    return evaluate(*definition, call);
  };
  word.masses = [](AttentionCall& call) {  // there are no weights to sum
    return Tensor::full(call.q.shape().with(3, 1), NAN, wide(call.q.dtype()), call.q.device());
  };
  return word;
}

}  // namespace tacet::internal::formula
