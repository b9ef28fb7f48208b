#include "ops/tokens.h"

#include "engine/map.h"
#include "kernels/math/rows/tokens.h"
#include "ops/check/op_families.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/output_attention.h"
#include "ops/reduce.h"
#include "ops/scatter.h"
#include "ops/view.h"

namespace tacet {
namespace {

using internal::rows;

/// The ids as a packed i32 column [N, 1].
Tensor id_column(const char* op, const Tensor& ids, Index vocabulary) {
  require(ids && !is_float(ids.dtype()), "{}: ids must be integers", op);
  if (ids.device() == Device::cpu) {
    for (const Index id : ids.values<Index>()) {
      require(id >= null_token && id < vocabulary, "{}: id {} is outside a vocabulary of {}", op, id,
              vocabulary);
    }
  }
  return reshape(contiguous(cast(ids, DType::i32)), {ids.count(), 1});
}

/// Checks that there is one target for each row of x.
Tensor target_column(const char* op, const Tensor& x, const Tensor& targets, Index vocabulary) {
  internal::require_data(op, x);
  Shape wanted;
  for (int axis = 0; axis + 1 < x.rank(); ++axis) wanted.push_back(x.size(axis));
  internal::require_beside(op, x, "targets", targets, wanted);
  require(vocabulary > 0 && vocabulary <= (1 << 24), "{}: cannot score {} classes; the limit is 2^24", op,
          vocabulary);
  return id_column(op, targets, vocabulary);
}

/// 1 / (the number of scored targets), computed on the device.
Tensor weight_of_each(const Tensor& targets, DType dtype) {
  return 1 / maximum(sum(cast(targets, wide(dtype)) > null_token), 1);
}

void score_logits(const Tensor& logits, const Tensor& targets, const Tensor& losses,
                  const Tensor& loss_weight, const Tensor& d_logits) {
  internal::launch_rows(logits, kernels::CrossEntropy{rows(logits), rows(d_logits), rows(targets),
                                                      rows(losses), rows(loss_weight), logits.size(1)});
}

/// Scores x·weightᵀ a chunk of rows at a time, into `losses`. Given `loss_weight`, it also turns each chunk
/// of logits into its gradient while that is still in cache, and so returns dx and d_weight with no second
/// product.
Gradients score_in_chunks(const Tensor& x, const Tensor& weight, const Tensor& targets, const Tensor& losses,
                          const Tensor& loss_weight) {
  const Index count = x.size(0), vocabulary = weight.size(0), width = x.size(1);
  // A chunk should fit the last cache, yet have enough rows to pay for reading the weight once more.
  const Index chunk = x.device() == Device::cpu
                          ? std::max((1 << 21) / vocabulary, std::min<Index>(width, 512))
                          : kernels::round_up(std::max((1 << 24) / vocabulary, 4 * width), 128);
  const Tensor rounded = internal::rounded_weight(weight, x.dtype());
  const Tensor dx = loss_weight ? Tensor::empty_like(x) : Tensor();
  const Tensor d_weight = loss_weight ? Tensor::empty(weight.shape(), wide(x.dtype()), x.device()) : Tensor();
  if (loss_weight && count == 0) d_weight.fill(0);
  // Each row starts on a multiple of 16 bytes, which the GPU's fast loads need. GPT-2's 50,257 logits would
  // not.
  const Tensor padded =
      Tensor::empty({std::min(chunk, count), kernels::round_up(vocabulary, 8)}, x.dtype(), x.device());
  for (Index first = 0; first < count; first += chunk) {
    const auto part = [&](const Tensor& whole) {
      return slice(whole, 0, first, std::min(chunk, count - first));
    };
    const Tensor logits = padded.strided({part(x).size(0), vocabulary}, padded.strides());
    internal::multiply_into(logits, part(x), transpose(rounded));
    score_logits(logits, part(targets), part(losses), loss_weight, loss_weight ? logits : Tensor());
    if (!loss_weight) continue;
    internal::multiply_into(part(dx), logits, rounded);
    internal::multiply_into(d_weight, transpose(logits), part(x), {}, first > 0);
  }
  return {dx, d_weight};
}

/// Attention takes four products where chunks take three, but spares the logits their trips through memory.
/// For a narrow model with a large vocabulary that traffic is what would bound a GPU; the CPU comes out
/// level.
bool scores_as_attention(const Tensor& x, const Tensor& weight) {
  require(weight.rank() == 2, "linear_cross_entropy: the weight {} is not a matrix", weight.shape());
  internal::require_beside("linear_cross_entropy", x, "weight", weight, {weight.size(0), x.size(-1)});
  return x.count() > 0 && x.size(-1) <= 128 && weight.size(0) >= 1024;
}

}  // namespace

Tensor embedding(const Tensor& table, const Tensor& ids) {
  internal::require_data("embedding", table);
  require(table.rank() == 2, "embedding: the table {} is not [V, width]", table.shape());
  internal::require_beside("embedding", table, "ids", ids, ids.shape());
  const Tensor column = id_column("embedding", ids, table.size(0)), from = internal::with_packed_rows(table);
  const Tensor y = Tensor::empty({ids.count(), table.size(1)}, table.dtype(), table.device());
  internal::launch_rows(y, kernels::Lookup{rows(column), rows(from), rows(y), table.size(0), table.size(1)});
  Shape shape = ids.shape();
  shape.push_back(table.size(1));

  return record(reshape(y, shape), {table}, [table, column](const Tensor& upstream) {
    const DType dtype = wide(table.dtype());
    const Tensor dy = contiguous(cast(upstream, dtype));
    const Tensor so_far = internal::gradient_at_home(table);  // as a tied output layer leaves it
    if (so_far && so_far.dtype() == dtype && so_far.is_contiguous()) {
      internal::add_to_rows(so_far, column, dy);
      return Gradients{Tensor()};
    }
    const Tensor d_table = cast(internal::gradient_like(table), dtype);
    d_table.fill(0);
    internal::add_to_rows(d_table, column, dy);
    return Gradients{d_table};
  });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& targets) {
  const Tensor column = target_column("cross_entropy", logits, targets, logits.size(-1));
  const Tensor loss_weight = weight_of_each(column, logits.dtype());
  const Tensor losses = Tensor::empty(column.shape(), loss_weight.dtype(), loss_weight.device());
  const Tensor d_logits = internal::would_record({logits}) ? Tensor::empty_like(logits) : Tensor();
  score_logits(internal::as_matrix(logits), column, losses, loss_weight, internal::as_matrix(d_logits));
  return record(sum(losses) * loss_weight, {logits},
                [d_logits](const Tensor& d_loss) { return Gradients{d_logits * d_loss}; });
}

Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets) {
  const Tensor column = target_column("linear_cross_entropy", x, targets, weight.size(0));
  internal::require_right_loss(x.device(), x.dtype(), x.size(-1), weight.size(0));
  if (scores_as_attention(x, weight)) return internal::mean_loss_as_attention(x, weight, column);
  const Tensor loss_weight = weight_of_each(column, x.dtype());
  const Tensor losses = Tensor::empty(column.shape(), loss_weight.dtype(), loss_weight.device());
  const Gradients unit = score_in_chunks(internal::as_matrix(x), weight, column, losses,
                                         internal::would_record({x, weight}) ? loss_weight : Tensor());
  return record(sum(losses) * loss_weight, {x, weight}, [unit, shape = x.shape()](const Tensor& d_loss) {
    for (const Tensor& each : unit)
      internal::map_into(each, kernels::Op::multiply, {each}, {cast(d_loss, each.dtype())});
    return Gradients{reshape(unit[0], shape), unit[1]};
  });
}

Tensor linear_token_losses(const Tensor& x, const Tensor& weight, const Tensor& targets) {
  const Tensor column = target_column("linear_token_losses", x, targets, weight.size(0));
  internal::require_right_loss(x.device(), x.dtype(), x.size(-1), weight.size(0));
  if (scores_as_attention(x, weight))
    return reshape(internal::losses_as_attention(x, weight, column), targets.shape());
  const Tensor losses = Tensor::empty(column.shape(), wide(x.dtype()), x.device());
  score_in_chunks(internal::as_matrix(x), weight, column, losses, {});
  return reshape(losses, targets.shape());
}

}  // namespace tacet
