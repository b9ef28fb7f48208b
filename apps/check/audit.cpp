#include "apps/check/audit.h"

#include <algorithm>
#include <cmath>

#include "engine/check.h"
#include "engine/gradient_check.h"
#include "kernels/delta_rule.h"
#include "nn/layers/layer_trace.h"
#include "nn/models/causality.h"
#include "ops/attention/core/call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/attention/core/kv_cache.h"
#include "ops/check/trial.h"
#include "ops/elementwise.h"
#include "ops/formula/blame.h"
#include "ops/formula/vectors/definition.h"
#include "ops/formula/vectors/state_reads.h"
#include "ops/formula/weights/attend.h"
#include "ops/reduce.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

using internal::all_finite, internal::DeviceTrial, internal::Named, internal::TrialSizes;

/// The first layer with each variant and window.
std::vector<Index> distinct_layers(const ModelConfig& config) {
  std::set<std::pair<std::string, Index>> met;
  std::vector<Index> layers;
  const std::vector<Variant> variants = config.variants();
  for (Index layer = 0; layer < config.layers; ++layer) {
    if (met.emplace(variants[layer].name(), config.window_of(layer)).second) layers.push_back(layer);
  }
  return layers;
}

bool has_weights(const Variant& variant) { return !internal::base_of(variant).vector_formula; }

bool can_decode(const ModelConfig& config) {
  return config.causal && std::ranges::none_of(config.variants(), [](const Variant& variant) {
           return internal::part_that(&internal::Part::reads_future, variant) != nullptr;
         });
}

/// The sizes for a trial of one variant alone. A vector formula may fit only those of its model. A state's
/// trial is long enough for the backward pass to start again from several saved states.
TrialSizes sizes_for(const Variant& variant, const ModelConfig& model, Index heads, Index length,
                     Index width) {
  const auto is_vector_formula = [](const internal::Part* part) { return part->vector_formula != nullptr; };
  if (std::ranges::none_of(internal::parts_of(variant), is_vector_formula))
    return {1, heads, 1, length, length, width};
  if (!internal::formula::state_reads(variant, {model.heads, model.width_of_head(), length}).empty())
    length = std::max(length, 2 * kernels::delta_span + 3);
  return {1, model.heads, 1, length, length, model.width_of_head()};
}

class Auditor {
 public:
  Auditor(const Transformer& model, std::uint64_t seed)
      : model_(model),
        config_(model.config()),
        random_(Random(seed).fork("audit")),
        ids_(std::min<Index>(config_.length, 64)) {
    for (std::int32_t& id : ids_) id = static_cast<std::int32_t>(random_.below(config_.vocabulary));
  }

  /// Training runs the fused kernels, while the experiments on scores read the reference.
  double against_reference() const {
    double worst = 0;
    for (const Index layer : distinct_layers(config_)) {
      const Variant variant = model_.attention(layer).variant_at(model_.steps_trained());
      const Named inputs =
          internal::random_inputs(variant, sizes_for(variant, config_, 2, length(), 8), random_, DType::f64);
      AttentionOptions options{config_.causal, config_.window_of(layer)};
      const Tensor fused = internal::attend_named(variant, inputs, options);
      options.plain = true;
      const Tensor reference = internal::attend_named(variant, inputs, options);
      if (!all_finite(reference)) return HUGE_VAL;
      worst = std::max(worst, internal::trial_errors({{"y", fused}}, {{"y", reference}}, inputs).at("y"));
    }
    return worst;
  }

  /// Through the whole model to its parameters, and through each variant alone to all of its inputs.
  double gradients() const {
    const auto output = [&] { return model_.hidden(as_batch(ids_)); };
    double worst = gradient_error(output, parameters_to_check(), 2);
    for (const Index layer : distinct_layers(config_)) {
      const Variant variant = model_.attention(layer).variant_at(model_.steps_trained());
      const Named inputs =
          internal::random_inputs(variant, sizes_for(variant, config_, 2, length(), 8), random_, DType::f64);
      worst = std::max(worst, internal::trial_gradient_error(variant, inputs,
                                                             {config_.causal, config_.window_of(layer)}, 4));
    }
    return worst;
  }

  /// Through the caches: the first third of the text at once, the second token by token, and the rest at
  /// once.
  double decoding() const {
    const NoRecording quiet;
    const Tensor ids = as_batch(ids_);
    std::vector<internal::KvCache> caches(config_.layers);
    std::vector<Tensor> pieces;
    const Index third = std::max<Index>(length() / 3, 1);
    for (Index t = 0; t < length(); t += pieces.back().size(1)) {
      const Index count = t == 0 ? third : t < 2 * third ? 1 : length() - t;
      pieces.push_back(model_.hidden(slice(ids, 1, t, count), {.caches = &caches}));
    }
    return internal::relative_error(concatenate(pieces, 1), model_.hidden(ids));
  }

  /// Puts a zero token before every fourth one. The others keep their positions.
  double null_tokens() const {
    const NoRecording quiet;
    std::vector<std::int32_t> padded, positions;
    for (std::int32_t t = 0; t < length(); ++t) {
      if (t % 4 == 0) {
        padded.push_back(null_token);
        positions.push_back(t);
      }
      padded.push_back(ids_[t]);
      positions.push_back(t);
    }
    const std::vector<double> before = model_.hidden(as_batch(ids_)).values();
    const Tensor after = model_.hidden(as_batch(padded), {.positions = as_batch(positions)});
    std::vector<double> expected(after.count());
    for (std::size_t t = 0; t < padded.size(); ++t) {
      if (padded[t] != null_token)
        std::copy_n(before.begin() + positions[t] * config_.width, config_.width,
                    &expected[t * config_.width]);
    }
    return largest_magnitude(after - Tensor::from(expected, after.shape()));
  }

  /// The share of the output and the gradients that is not finite in f32, with scores of some hundreds.
  double overflow() const {
    double worst = 0;
    for (const Index layer : distinct_layers(config_)) {
      const Variant variant = model_.attention(layer).variant_at(model_.steps_trained());
      Named inputs = internal::random_inputs(variant, sizes_for(variant, config_, config_.heads, length(), 8),
                                             random_, DType::f32);
      for (const char* name : {"q", "k"}) inputs[name] = 10 * inputs[name];
      for (const auto& result :
           internal::run_trial(variant, inputs, {config_.causal, config_.window_of(layer)}))
        worst = std::max(worst, mean(1 - (abs(result.second) < HUGE_VAL)).item());
    }
    return worst;
  }

  std::string blame() const {
    return internal::formula::blame_for([&] { model_.hidden(as_batch(ids_)); });
  }

  double shift() const {
    const Tensor constants = random_.fork("shift").uniform({length(), 1}, -20, 20, DType::f64);
    return worst_layer([&](Index layer) {
      return weights(layer, [&](const Tensor& scores) { return scores + constants; }) - weights(layer, {});
    });
  }

  double silence() const {
    return worst_layer([&](Index layer) {
      return sum(abs(weights(layer, [](const Tensor& scores) { return 0 * scores - 50; })), -1);
    });
  }

 private:
  Index length() const { return static_cast<Index>(ids_.size()); }
  static Tensor as_batch(const std::vector<std::int32_t>& ids) {
    return Tensor::from(ids, {1, static_cast<Index>(ids.size())});
  }

  /// Those that training would change, outside the blocks and in the first block of each variant: every
  /// further tensor costs four passes through the model.
  std::vector<Tensor> parameters_to_check() const {
    backward(sum(model_.hidden(as_batch(ids_))));
    const std::vector<Index> layers = distinct_layers(config_);
    std::vector<Tensor> chosen;
    for (const auto& entry : model_.parameters().tensors()) {
      const auto holds_it = [&](Index layer) {
        return entry.first.starts_with(fmt::format("blocks.{}.", layer));
      };
      const bool wanted =
          !entry.first.starts_with("blocks.") || std::any_of(layers.begin(), layers.end(), holds_it);
      if (wanted && gradient(entry.second)) chosen.push_back(entry.second);
    }
    model_.parameters().clear_gradients();
    return chosen;
  }

  /// One layer's weights, with its own learned tensors, on random queries and keys whose scores are edited.
  /// Several calls of `attend` lie along the first axis.
  Tensor weights(Index layer, const std::function<Tensor(const Tensor&)>& edit) const {
    const LearnedAttention& attention = model_.attention(layer);
    const TrialSizes sizes{1,        config_.heads, config_.key_heads(),
                           length(), length(),      config_.width_of_head()};
    Named in = internal::random_inputs(attention.variant(), sizes, random_, DType::f64);
    internal::AttentionTrace trace{.edit = edit};
    attention({.q = in["q"], .k = in["k"], .v = in["v"], .learned = in, .presence = in["presence"]},
              {.causal = config_.causal, .window = config_.window_of(layer), .trace = &trace},
              model_.steps_trained());
    std::vector<Tensor> of_calls;
    for (const internal::AttentionTrace& call : internal::calls_with_weights(trace))
      of_calls.push_back(call.weights);
    return concatenate(of_calls, 0);
  }

  double worst_layer(const std::function<Tensor(Index)>& measure) const {
    const NoRecording quiet;
    double worst = 0;
    for (Index layer = 0; layer < config_.layers; ++layer) {
      if (has_weights(model_.attention(layer).variant()))
        worst = std::max(worst, largest_magnitude(measure(layer)));
    }
    return worst;
  }

  const Transformer& model_;
  const ModelConfig& config_;
  Random random_;
  std::vector<std::int32_t> ids_;
};

}  // namespace

std::unique_ptr<Transformer> model_to_audit(const std::string& attention, std::uint64_t seed, Index heads,
                                            Index width) {
  const auto names = static_cast<Index>(split(attention, '/').size());
  auto model = std::make_unique<Transformer>(ModelConfig{.vocabulary = 32,
                                                         .length = 64,
                                                         .layers = std::max<Index>(names, 2),
                                                         .heads = heads,
                                                         .width = width,
                                                         .attention = attention,
                                                         .biases = true,
                                                         .attention_biases = true,
                                                         .wide_start = true});
  model->initialise(seed, Device::cpu, DType::f64);
  model->set_steps_trained(Index{1} << 40);  // past any `warm`, so that p is the one that was named
  // A norm's bias starts at 0, and would then pass a zero token through by luck. So does the map to a token
  // value.
  for (const auto& [name, values] : model->parameters().tensors()) {
    if (name.ends_with(".bias") ||
        (name.ends_with(".weight") && name.find(".attention.") != std::string::npos))
      values.assign(Random(seed).fork(name).normal(values.shape(), 0.5, DType::f64));
  }
  return model;
}

std::vector<Finding> audit_claims(const Transformer& model, std::uint64_t seed) {
  for (const auto& [name, values] : model.parameters().tensors())
    require(all_finite(values),
            "the weights `{}` are not finite, so no experiment means anything; audit the variant by name",
            name);
  const Auditor auditor(model, seed);
  const std::string no_scores =
      std::ranges::any_of(model.config().variants(), has_weights) ? "" : "no layer has scores";
  const bool decodes = can_decode(model.config());
  return {
      {"gradients_ok", "right gradients", "relative error against finite differences", auditor.gradients(),
       1e-5},
      {"matches_reference", "matches its reference", "relative error of the fused kernel's output",
       auditor.against_reference(), 1e-9},
      {"causal", "causal", "change in earlier outputs when later tokens change", future_leak(model), 1e-9},
      {"decodes_ok", "decodes as it trains", "relative error of decoding against the whole pass",
       decodes ? auditor.decoding() : 0, 1e-9, decodes ? "" : "the model reads the future"},
      {"null_inert", "zero tokens are inert", "change in any output when zero tokens are inserted",
       auditor.null_tokens(), 1e-9},
      {"shift_invariant", "shift invariant", "change in a weight when a constant is added to its row",
       auditor.shift(), 1e-9, no_scores},
      {"can_be_silent", "can fall silent", "a row's mass with every score at -50", auditor.silence(), 1e-3,
       no_scores},
      {"finite_in_f32", "does not overflow in f32",
       "share of a result that is not finite, with scores in the hundreds", auditor.overflow(), 0}};
}

std::vector<std::string> audit_cautions(const Transformer& model, std::uint64_t seed) {
  std::vector<std::string> cautions;
  if (const std::string blame = Auditor(model, seed).blame(); !blame.empty())
    cautions.push_back(
        "even ordinary inputs give numbers that are not finite, so most verdicts say only that" + blame);
  for (const Index layer : distinct_layers(model.config())) {
    const Variant& variant = model.attention(layer).variant();
    const auto check_detach = [&](const internal::formula::Formula& formula) {
      const bool is_written =
          std::ranges::count(formula.source.tokens(), "detach", &internal::formula::Token::text) > 0;
      if (is_written && formula.uses(internal::formula::Op::detach))  // `logsumexp` has a harmless one inside
        cautions.push_back(
            fmt::format("'{}' uses detach, so its gradients may differ from finite differences by design",
                        formula.source.name));
    };
    if (const auto& weights = internal::base_of(variant).formula) check_detach(weights->formula);
    for (const internal::Part* part : internal::parts_of(variant)) {
      if (part->vector_formula) check_detach(part->vector_formula->formula);
    }
  }
  return cautions;
}

std::vector<Finding> audit_gpu(const ModelConfig& config, std::uint64_t seed) {
  Finding full{"gpu_f32_ok", "GPU agrees in f32", "relative error against the CPU in f64", 0, 2e-4};
  Finding narrow{"gpu_bf16_ok", "GPU agrees in bf16", "that error, less twice the plain formula's in bf16", 0,
                 0};
  for (const Index layer : distinct_layers(config)) {
    const Variant variant = config.variants()[layer];
    constexpr Index length = 130;  // past the edge of any tile
    const TrialSizes sizes = sizes_for(variant, config, 2, length, config.width_of_head());
    const Named inputs = internal::random_inputs(variant, sizes, Random(seed), DType::bf16);
    const AttentionOptions options{config.causal, config.window_of(layer)};
    const DeviceTrial exact(variant, inputs, options, DType::f32);
    for (const auto& entry : internal::trial_errors(exact.found, exact.truth, exact.inputs))
      full.value = std::max(full.value, entry.second);
    const DeviceTrial rounded(variant, inputs, options, DType::bf16);
    narrow.value = std::max(narrow.value, rounded.worst_excess());
    narrow.limit = rounded.slack;
  }
  return {full, narrow};
}

}  // namespace tacet::apps
