// Internal: one call of `attend`, as its stages pass it along.
#pragma once

#include "kernels/attention.h"
#include "kernels/math/rule.h"
#include "kernels/math/visibility.h"
#include "ops/attention/attend.h"
#include "ops/attention/core/kv_cache.h"
#include "ops/attention/core/masking.h"

namespace tacet::internal {

namespace formula {
struct Programs;
}
struct Base;
struct Part;

/// Of an attention layer, or of one call.
struct HeadSizes {
  Index heads;
  Index width;
  Index length;  // of a training window
  Index value_width = width;

  bool operator==(const HeadSizes&) const = default;
};

/// How much of what each token wrote to a state, each later token finds in it.
struct WriteWeights {
  std::string formula;
  int line;        // of the read
  Index write;     // which of a token's writes, from 0
  Tensor weights;  // [B, H, T, T], with a row for each reader
};

/// What a call through the reference saw on its way.
struct AttentionTrace {
  Tensor seen;     // broadcasts to [B, H, Tq, Tk]: 0 for a hidden key, else 1 or its presence
  Tensor scores;   // [B, H, Tq, Tk], after `c` and `tau`
  Tensor weights;  // [B, H, Tq, Tk], before dropout
  Tensor mixed;    // [B, H, Tq, Dv]: y before `xsa` and presence
  Tensor own;      // [B, H, Tq, Dv]: each query's own value
  std::map<std::string, Tensor> token_values;  // of formulas: [B, H, Tk, N]

  /// For experiments: if given, it replaces the scores, before `c` and `tau`.
  std::function<Tensor(const Tensor&)> edit;

  /// A formula may call `attend` several times. The fields above are then of the first call.
  std::vector<AttentionTrace> further_calls;
  std::vector<WriteWeights> writes;  // for each read of a state
};

/// The inputs are checked, and every stage replaces them with what it made of them.
struct AttentionCall {
  Tensor q, k, v;
  std::map<std::string, Tensor> learned;  // of q's wide type; one by token is [B, H, Tk, N]
  Tensor presence;                        // [B, 1, Tk, 1], likewise
  Tensor time;                            // [B, 1, Tk, 2]; see time.h
  Masking masking;
  const Variant& variant;
  AttentionOptions options;
  const Base& base;
  std::vector<const Part*> parts;     // the hand-written ones
  std::vector<const Part*> wrappers;  // the parts that are formulas and are still to run, innermost first
  Index width;                        // D before any filter
  Tensor own;                         // [B, H, Tq, Dv]: each query's own value, if a part reads it
  Tensor k_rest;                      // optional: what the rounding of the filtered keys lost

  /// Throws if the inputs do not fit the variant or each other.
  AttentionCall(const Variant& variant, const AttentionInputs& inputs, const AttentionOptions& options);

  /// Starts the call from these, as a formula does for each of its calls of `attend`.
  void set_projections(const Tensor& queries, const Tensor& keys, const Tensor& values);
  /// Lays q, k and v out as the kernels need them, if they are not so already.
  void pack_rows();
  /// For products that will be in f32 anyway: nothing is then rounded between the steps.
  void widen();

  /// A batch of no sequences. Only the shapes are checked then, and the inputs stay as they came.
  bool is_empty() const { return q.size(0) == 0; }
  Index heads() const { return q.size(1); }
  HeadSizes sizes() const { return {heads(), q.size(3), 1, v.size(3)}; }
  Index queries() const { return q.size(2); }
  /// The place of the first of the keys that were passed in.
  Index first_place() const { return options.cache != nullptr ? options.cache->length : 0; }
  /// A learned [H] or [1] as [H, 1, 1], or [H, n] as [H, 1, n], to broadcast against [B, H, T, ·].
  Tensor by_head(const std::string& name) const;
  /// The rows of x, [·, ·, Tk, ·], that belong to the queries' own tokens.
  Tensor at_queries(const Tensor& x) const;
  /// gain / √D
  double scale() const;
  /// Which keys each query sees, apart from `masking`.
  kernels::Visibility<Index> visibility() const;
  /// The reference's scores, as its trace wants them edited.
  Tensor edited(const Tensor& scores) const;

  /// When decoding, these put the earlier tokens' rows from the KV cache before x: all of them, or the last
  /// `count`, for a filter. Else they return x. An undefined x stays so.
  Tensor with_cached(const std::string& name, const Tensor& x) const;
  Tensor with_recent(const std::string& name, const Tensor& x, Index count) const;
};

/// From the call's inputs to y.
Tensor run_steps(AttentionCall call);
/// The same for a call that is under way: a formula's call of `attend`.
Tensor run_remaining_steps(AttentionCall call);

/// `attend` for Tacet's own models, and for what measures them: without the checks of bare_call.h.
Tensor attend_in_model(const Variant& variant, const AttentionInputs& inputs,
                       const AttentionOptions& options = {});

/// A rule of kernels/math/rule_table.h, and its inputs beyond the call's q, k and v; see kernels/attention.h.
/// Each tensor is optional, has the wide type, and may broadcast.
struct RuleInputs {
  int index = 0;  // a `rule_index`
  kernels::Settings settings;
  Tensor shift, query_value;   // [B, H, Tq, 1]
  Tensor key_value;            // [B, H, Tk, 1]
  Tensor head_values;          // [H, 1, Rule::head_values]
  Tensor threshold;            // [H] or [1]
  bool ignores_shift = false;  // adding a constant to a row of scores changes nothing

  // A formula has one of these in the place of `index`.
  std::shared_ptr<const formula::Programs> programs;
  Tensor lag_values;  // for the programs
  const kernels::CompiledRule* compiled = nullptr;
};

/// The last `count` tokens of [·, ·, T, ·].
Tensor last_rows(const Tensor& x, Index count);

/// [B, G, T, D] to [B, H, T, D], each key head repeated for its group.
Tensor repeat_heads(const Tensor& x, Index heads);

}  // namespace tacet::internal
