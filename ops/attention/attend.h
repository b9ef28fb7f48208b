// The attention operator, for every variant.
#pragma once

#include "ops/attention/variant.h"
#include "ops/dropout.h"

namespace tacet {

namespace internal {
class KvCache;
struct AttentionTrace;
}  // namespace internal

/// H is a multiple of G, and head h reads key head ⌊h·G/H⌋. The last query lines up with the last key.
struct AttentionInputs {
  Tensor q, k, v;                         // [B, H, Tq, D], [B, G, Tk, D], [B, G, Tk, Dv]
  std::map<std::string, Tensor> learned;  // as Variant::learned lists them
  Tensor presence;                        // [B, Tk], for the part `o`
  // The rest are optional. In `mask` and `score_bias` an axis of size 1 stands for all.
  Tensor mask;  // [Tq, Tk], [B, Tq, Tk] or [B, H, Tq, Tk]: 0 hides a key. As floats it may hold only 0 and 1.
  Tensor time;  // [B, Tk]: positions for `rope` and `afa`; else 0, 1, 2…
  Tensor score_bias;  // shaped as a mask: added to the scores, with a gradient; −9000 or less hides a key
  Tensor segment;     // [B, Tk], integers: each run of equal numbers is a document, and is attended to alone
};

struct AttentionOptions {
  bool causal = true;
  Index window = 0;    // keeps the keys less than this many places away; 0 keeps all
  Dropout dropout;     // of the finished weights
  bool plain = false;  // use the reference, which builds the whole weight matrix

  internal::KvCache* cache = nullptr;         // for decoding: the inputs continue the tokens kept here
  internal::AttentionTrace* trace = nullptr;  // for inspection: the reference fills it in

  /// A promise that tokens whose presence is 0 hold no NaN or infinity. It saves the time of clearing them.
  bool absent_tokens_are_finite = false;

  /// Lets a GPU round f32 inputs to f16 and multiply them on its tensor cores. It is meant for q, k, v and dy
  /// that were f16 to begin with, so they must lie within f16's range. Sums and results stay f32.
  bool f16_products = false;

  /// If given, it receives each row's mass, [B, H, Tq]: the sum of its weights, before dropout. The kernels
  /// then run a second time, on values that are all 1, so no weight matrix is ever held. It has no gradient.
  Tensor* mass = nullptr;
};

/// Returns y: [B, H, Tq, Dv]. A row that sees no key gives zeros.
/// It throws on what docs/variants.md lists, such as a NaN outside the padding, and so waits for the device.
/// In a model use LearnedAttention, which does not.
Tensor attend(const Variant& variant, const AttentionInputs& inputs, const AttentionOptions& options = {});

}  // namespace tacet
