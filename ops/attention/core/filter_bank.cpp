#include "ops/attention/core/filter_bank.h"

#include <algorithm>

#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::internal {
namespace {

/// toeplitz[h, (i, f), i + n] = taps[h, f, n], and 0 elsewhere.
Tensor toeplitz_matrix(const Tensor& taps, Index block) {
  const Index heads = taps.size(0), filters = taps.size(1), count = taps.size(2), width = block + count - 1;
  // With one more element in the stride of i, the diagonals line up as columns.
  const auto diagonals = [=](const Tensor& toeplitz) {
    return toeplitz.strided({heads, block, filters, count},
                            {block * filters * width, filters * width + 1, width, 1});
  };
  const Tensor toeplitz = Tensor::zeros({heads, block * filters, width}, taps.dtype(), taps.device());
  diagonals(toeplitz).assign(unsqueeze(detach(taps), 1));
  return record(toeplitz, {taps}, [diagonals, shape = taps.shape()](const Tensor& d_toeplitz) {
    return Gradients{reshape(sum(diagonals(contiguous(d_toeplitz)), 1), shape)};
  });
}

}  // namespace

struct FilterBank::Block {
  Index first_row, rows;      // of the output
  Index first_token, tokens;  // that these read
  Index first_column;         // of the matrix, which is cut where it hangs over an end of the sequence

  Tensor of_output(const Tensor& y) const { return slice(y, 1, first_row, rows); }
  Tensor of_input(const Tensor& x) const { return slice(x, 1, first_token, tokens); }
  Tensor of_toeplitz(const Tensor& toeplitz) const {
    return slice(slice(toeplitz, 1, 0, rows), 2, first_column, tokens);
  }
};

// Short blocks skip most of the zeros of a causal filter; a two-sided one has none to skip.
FilterBank::FilterBank(const Tensor& taps, Index ahead, Index outputs)
    : filters_(taps.size(1)),
      behind_(taps.size(2) - 1 - ahead),
      outputs_(outputs),
      block_(std::min<Index>(outputs, ahead == 0 ? 32 : 128)),
      toeplitz_(toeplitz_matrix(taps, block_)) {}

std::vector<FilterBank::Block> FilterBank::blocks(Index length) const {
  std::vector<Block> found;
  for (Index done = 0; done < outputs_; done += block_) {
    const Index count = std::min(block_, outputs_ - done), start = length - outputs_ + done - behind_;
    const Index first = std::max<Index>(start, 0);
    const Index end = std::min(length, start + toeplitz_.size(2) - block_ + count);
    found.push_back({done * filters_, count * filters_, first, end - first, first - start});
  }
  return found;
}

Tensor FilterBank::multiply(const Tensor& x) const {
  const Tensor toeplitz = cast(detach(toeplitz_), x.dtype()), in = detach(x);
  const Tensor y = Tensor::empty(x.shape().with(1, outputs_ * filters_), x.dtype(), x.device());
  const std::vector<Block> all = blocks(x.size(1));
  for (const Block& block : all)
    multiply_into(block.of_output(y), block.of_toeplitz(toeplitz), block.of_input(in));

  return record(y, {x, toeplitz_}, [all, toeplitz, in, learns = is_tracked(toeplitz_)](const Tensor& dy) {
    const auto zeros = [](const Tensor& like) {
      return Tensor::zeros(like.shape(), wide(like.dtype()), like.device());
    };
    const Tensor dx = zeros(in), d_toeplitz = learns ? zeros(toeplitz) : Tensor();
    for (const Block& block : all) {
      multiply_into(block.of_input(dx), transpose(block.of_toeplitz(toeplitz)), block.of_output(dy), {},
                    true);
      if (learns)
        multiply_into(block.of_toeplitz(d_toeplitz), block.of_output(dy), transpose(block.of_input(in)), {},
                      true);
    }
    return Gradients{dx, d_toeplitz};
  });
}

Tensor FilterBank::operator()(const Tensor& x) const {
  // The batch goes beside the width, which makes one large product for each head.
  const Index batch = x.size(0), heads = x.size(1), width = x.size(3);
  const Tensor by_head = contiguous(transpose(transpose(x, 0, 1), 1, 2));  // [H, T, B, D]
  const Tensor y = reshape(multiply(reshape(by_head, {heads, x.size(2), batch * width})),
                           {heads, outputs_ * filters_, batch, width});
  return reshape(transpose(transpose(y, 1, 2), 0, 1), {batch, heads, outputs_, filters_ * width});
}

/// Each query head has its own filters, so heads that share keys no longer do once these are filtered.
void FilterBank::filter(AttentionCall& call, const Tensor& q, const Tensor& k) const {
  call.q = (*this)(q);
  call.k = (*this)(repeat_heads(k, call.heads()));
  call.v = repeat_heads(call.v, call.heads());
}

}  // namespace tacet::internal
