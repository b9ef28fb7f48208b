#include "ops/attention/core/masking.h"

#include <algorithm>
#include <utility>

#include "kernels/math/rows/masking.h"
#include "ops/attention/core/call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// A mask or a bias with four axes, and with a column for every key.
Tensor by_pair(const char* name, const Tensor& x, const AttentionInputs& in) {
  const Shape pairs = in.q.shape().with(3, in.k.size(2));
  const Tensor whole = x.rank() == 2 ? unsqueeze(unsqueeze(x, 0), 0) : x.rank() == 3 ? unsqueeze(x, 1) : x;
  bool fits = whole.rank() == 4;
  for (int axis = 0; fits && axis < 4; ++axis)
    fits = whole.size(axis) == 1 || whole.size(axis) == pairs[axis];
  require(
      fits,
      "attend: {} has shape {}, but must be [Tq, Tk], [B, Tq, Tk] or [B, H, Tq, Tk] = {}, where any size may "
      "be 1; one row for each sequence is [B, 1, Tk]",
      name, x.shape(), pairs);
  require_beside("attend", in.q, name, x, x.shape());
  return broadcast_to(whole, whole.shape().with(3, pairs[3]));
}

/// Other libraries add a float mask to the scores. Read as 0 and "not 0", such a mask would be inside out.
/// The check waits for the device, but the mask stays there.
Tensor mask_as_bytes(const Tensor& mask) {
  if (mask.dtype() == DType::u8) return mask;
  const Tensor numbers = cast(detach(mask), DType::f32);
  const Tensor shown = numbers > 0;
  const Tensor is_wrong = is_float(mask.dtype()) ? 1 - equal(numbers, shown) : numbers < 0;
  if (sum(is_wrong).item() > 0) {
    const std::vector<double> flags = is_wrong.values();
    fail(
        "attend: mask holds {}, but a mask is 1 to keep a key and 0 to hide it; pass numbers that are to be "
        "added to the scores as score_bias",
        numbers.values<float>()[std::ranges::find(flags, 1) - flags.begin()]);
  }
  require(!is_float(mask.dtype()) || sum(shown).item() > 0,
          "attend: mask holds floats that are all 0, which would hide every key; pass numbers that are to be "
          "added to the scores as score_bias");
  return cast(shown, DType::u8);
}

Tensor shown_pairs(const Tensor& mask, const Tensor& bias) {
  const Tensor slopes = Tensor::empty(bias.shape().with(3, 1), bias.dtype(), bias.device());
  launch_rows(bias, kernels::FindSlopes{rows(bias), rows(slopes), bias.size(3)});
  const Tensor all_slopes = reshape(sum(slopes), {1});
  const Shape shape = mask ? common_shape("attend", mask.shape(), bias.shape()) : bias.shape();
  const Tensor shown = Tensor::empty(shape, DType::u8, bias.device());
  launch(bias.device(), bias.dtype(), grid_of(shown),
         kernels::ShownPairs{rows(mask), rows(bias), rows(all_slopes), rows(shown), shape[3]});
  return shown;
}

void require_only_hides(const Variant& variant, const Tensor& bias) {
  require(sum(where(shown_pairs({}, bias), abs(detach(bias)), 0)).item() == 0,
          "attend: {} reads no score s to which a bias could be added, so its score_bias may only keep a key "
          "with 0, or hide it with −9000 or less",
          variant.base());
}

/// From segments' labels, or from marks at the tokens that start a document.
Tensor find_documents(const Tensor& labels, const Tensor& starts) {
  const Tensor& given = labels ? labels : starts;
  const Tensor documents = Tensor::empty(given.shape().with(3, 2), DType::i32, given.device());
  launch(given.device(), DType::f32, {.b = given.size(0), .work = given.size(2)},
         kernels::FindDocuments{{}, rows(labels), rows(starts), rows(documents), given.size(2)});
  return documents;
}

Tensor documents_of_segments(const AttentionInputs& in) {
  const Index keys = in.k.size(2);
  require_beside("attend", in.q, "segment", in.segment, {in.q.size(0), keys});
  require(!is_float(in.segment.dtype()), "attend: segment must hold integers, not {}", in.segment.dtype());
  require(in.q.size(2) <= keys,
          "attend: segment puts each query in its own key's document, but there are {} queries and {} keys",
          in.q.size(2), keys);
  return find_documents(reshape(cast(in.segment, DType::i64), {-1, 1, keys, 1}), {});
}

/// The mask as the kernels search it. One row may stand for all queries only if they are of one document.
struct MaskSearch {
  kernels::MaskInDocuments arguments;
  Index batch;
  Device device;

  MaskSearch(const Tensor& mask, const Tensor& documents, Index queries)
      : arguments{{},          rows(mask), rows(documents), mask.size(1), documents ? queries : mask.size(2),
                  mask.size(3)},
        batch((documents ? documents : mask).size(0)),
        device(mask.device()) {}

  Tensor flag_for_each_key() const { return Tensor::empty({batch, 1, arguments.keys, 1}, DType::u8, device); }
};

}  // namespace

Masking::Masking(const Variant& variant, const AttentionInputs& inputs) : queries_(inputs.q.size(2)) {
  if (inputs.mask) mask = as_rows(by_pair("mask", mask_as_bytes(inputs.mask), inputs), DType::u8);
  if (inputs.score_bias) {
    require(is_float(inputs.score_bias.dtype()),
            "attend: score_bias must hold floats, not {}; pass true and false as mask",
            inputs.score_bias.dtype());
    score_bias = as_rows(by_pair("score_bias", inputs.score_bias, inputs), wide(inputs.q.dtype()));
    mask = shown_pairs(mask, score_bias);
    if (!base_of(variant).takes_score_bias) require_only_hides(variant, std::exchange(score_bias, {}));
  }
  if (inputs.segment) documents = documents_of_segments(inputs);
  if (!mask) return;
  const MaskSearch search(mask, documents, queries_);
  padding = search.flag_for_each_key();
  launch(search.device, DType::f32, grid_of(padding), kernels::FindPadding{search.arguments, rows(padding)});
  idle = padding;
}

void Masking::count_absent_as_idle(const Tensor& presence) {
  const Tensor absent = equal(presence, 0);
  idle = cast(padding ? where(padding, 1, absent) : absent, DType::u8);
}

Tensor Masking::documents_for_filters() const {
  if (!mask) return documents;
  const MaskSearch search(mask, documents, queries_);
  const Tensor extents = Tensor::empty({search.batch, search.arguments.heads, search.arguments.queries, 2},
                                       DType::i32, search.device);
  launch(search.device, DType::f32, grid_of(extents), kernels::FindExtents{search.arguments, rows(extents)});
  const Tensor starts = search.flag_for_each_key();
  launch(search.device, DType::f32, grid_of(starts),
         kernels::FindStarts{search.arguments, rows(extents), rows(starts)});
  return find_documents({}, starts);
}

Tensor Masking::without_padding(const Tensor& x) const {
  return padding ? where(cast(last_rows(padding, x.size(2)), x.dtype()), 0, x) : x;
}

Tensor Masking::with_harmless_idle_tokens(const Tensor& x) const {
  if (!idle) return x;
  const Tensor is_ordinary = abs(detach(x)) < 1e6;
  return where(cast(last_rows(idle, x.size(2)), x.dtype()) > is_ordinary, 0, x);
}

}  // namespace tacet::internal
