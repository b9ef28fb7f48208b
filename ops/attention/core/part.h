// Internal: what a word of a variant's name is. The first word is a *base*, which turns scores into weights;
// each further word is a *part*, a step round the base. docs/new-variant.md shows how to write either.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops/attention/core/call.h"

namespace tacet::internal {

namespace formula {
class Definition;
}

/// What users set by name, as in `pn:p=8` or `afa:form=radial`.
struct Option {
  std::string name;
  std::string summary;
  std::vector<std::string> choices;  // for a word, of which the first is the default; none for a number
  double preset = 0;
  double low = 0;  // a number needs both bounds, which are included
  double high = 0;
  bool whole = false;
  bool only_in_model = false;  // it shapes training or the layers round attention, so `attend` refuses it

  bool operator==(const Option&) const = default;
};

/// Of the attention layer that a learned tensor belongs to.
struct HeadSizes {
  Index heads;
  Index width;
  Index length;  // of a training window
};

/// A tensor that `attend` takes by name, and that a model owns.
struct LearnedTensor {
  enum class Domain { any, not_negative, positive };
  struct Range {
    double low, high;
  };

  std::string name;
  Shape shape;
  Domain domain = Domain::any;
  Range ordinary{-0.5, 0.5};  // tests and benchmarks draw from this

  // In a model.
  Tensor (*from_stored)(const Tensor&) = nullptr;  // such as `exp`, which keeps a value positive
  std::function<double(Index head, Index column)> start = [](Index, Index) { return 0.0; };  // as stored
  bool trains = true;
  std::string stored_name = name;

  /// A call then takes [B, H, Tk], and a model makes that by a linear map, with a bias of `shape` and
  /// `start`.
  bool is_by_token = false;
  bool is_near_start = false;  // `ordinary` counts from `start`

  /// Its start values, as stored, in f64.
  Tensor starts() const;
};

/// The option `per`, and the shape that it chooses for a single learned number.
Option per_option();
Shape per_layer_or_head(const Variant& variant, const HeadSizes& sizes);

/// An option whose value changes over the first `steps` of training. During them a model passes the value in
/// `call.learned`, as a tensor of one number under the option's name, so that a captured step can follow it.
struct OptionSchedule {
  std::string option;
  Index steps = 0;
  std::function<double(Index step)> value_at;
};

/// The two halves of a transformer's block.
enum class Sublayer { attention, mlp };

struct SublayerInput {
  Tensor stream;    // [B, T, width]: the residual stream
  Tensor x;         // the same after the norm
  Tensor presence;  // [B, T, 1], if a part gives one to attention
};

/// Returns what is to be added to the residual stream.
using SublayerBody = std::function<Tensor(const SublayerInput&)>;

/// Only the name and the summary are needed.
struct Part {
  std::string name;
  std::string summary;
  std::vector<Option> options;

  // Constraints. Calls, models, tasks and tests read these, so a new part needs no change in them.
  bool is_filter = false;             // along time; a variant has at most one
  bool filters_queries = false;       // so it needs as many queries as keys
  bool reads_future = false;          // even in a causal call: it cannot decode, and needs `leak=allow`
  bool rotates = false;               // pairs of columns, by position, so it needs an even width
  bool own_positions = false;         // so a new model gives it no `rope`, and needs no position table for it
  bool reads_own_value = false;       // `call.own`
  bool reads_presence = false;        // `call.presence`
  bool pairs_query_with_key = false;  // so there can be no more queries than keys

  /// Throws if the variant's other words do not go with this one.
  std::function<void(const Variant&)> check;
  std::function<std::vector<LearnedTensor>(const Variant&, const HeadSizes&)> learned;

  // The steps. `before` runs in the catalogue's order, and `after` in the reverse. Built from ops, they get
  // their gradients from the tape.
  std::function<void(AttentionCall&)> before;                          // changes q, k or v
  std::function<Tensor(const AttentionCall&, const Tensor& y)> after;  // changes y: [B, H, Tq, Dv]

  /// In a transformer, a part may also wrap each half of its block. It must call `body` once.
  std::function<Tensor(const Variant&, Sublayer, SublayerInput, const SublayerBody& body)> wrap_sublayer;

  // A step on the scores comes twice: for the fused kernels, which never hold them, and for the reference.
  // The kernels can only shift a row's scores, as RuleInputs says; anything else, such as a cap, needs a
  // base.
  std::function<void(const AttentionCall&, RuleInputs&)> on_rule;
  std::function<Tensor(const AttentionCall&, const Tensor& scores)> on_scores;  // [B, H, Tq, Tk]
};

/// A base is the innermost part. It is a value, so one can be made from a user's formula as the program runs.
struct Base : Part {
  bool takes_presence = false;      // whether the part `o` has a meaning
  bool takes_score_bias = false;    // whether it reads scores, to which one can be added
  bool needs_equal_widths = false;  // of keys and values

  /// The weights, [B, H, Tq, Tk], by a formula on whole matrices that the tape differentiates. `seen`
  /// broadcasts to the scores, and is 0 for a hidden key, else 1 or the key's presence. It shares no code
  /// with the rule that `on_rule` chooses, which is what makes it a test of that rule.
  std::function<Tensor(const AttentionCall&, const Tensor& scores, const Tensor& seen)> reference;

  /// From q, k and v to y.
  std::function<Tensor(AttentionCall&)> attend;

  /// Each row's sum of weights, [B, H, Tq, 1]. Only a base whose `attend` does more to v than weigh it needs
  /// this.
  std::function<Tensor(AttentionCall&)> masses;

  std::function<OptionSchedule(const Variant&)> schedule;

  // Of a base that is a formula.
  std::shared_ptr<const formula::Definition> formula;
  std::string text;
};

/// A base whose scores are gain·q·k/√D. It still needs its `on_rule` and its `reference`.
Base dot_product_base(std::string name, std::string summary);

}  // namespace tacet::internal
