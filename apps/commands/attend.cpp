// `tacet attend`: one attention call between safetensors files, through the code that training uses.
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/check/first_use.h"
#include "apps/check/trial.h"
#include "apps/cli/command.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "engine/io/safetensors.h"
#include "ops/attention/core/call.h"
#include "ops/attention/core/catalogue.h"
#include "ops/attention/formula/blame.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

std::vector<std::string> names_read_by(const Variant& variant, const Tensor& q) {
  std::vector<std::string> read{"q", "k", "v", "dy", "mask", "score_bias", "segment", "time"};
  if (internal::part_that(&internal::Part::reads_presence, variant)) read.emplace_back("presence");
  const bool has_heads = q.rank() == 4 && q.count() > 0;  // else the operator will refuse it
  for (const auto& entry :
       internal::learned_tensors(variant, {has_heads ? q.size(1) : 2, has_heads ? q.size(3) : 2, 1}))
    read.push_back(entry.first);
  return read;
}

/// A tensor that is not read is let pass only if it could be a learned one. Else it is probably a mask under
/// another name.
void check_attend_types(const Variant& variant, const Named& inputs, const std::string& path) {
  for (const char* name : {"q", "k", "v"})
    require(inputs.contains(name), "{} has no tensor `{}`; it needs q, k and v", path, name);
  const std::vector<std::string> read = names_read_by(variant, inputs.at("q"));
  for (const auto& [name, x] : inputs) {
    require(std::ranges::count(read, name) > 0 || (is_float(x.dtype()) && all_finite(x)),
            "{} does not read `{}` in {}; rename it as one of {}, or drop it", variant.name(), name, path,
            listed(read));
    const bool may_be_whole = name == "mask" || name == "time" || name == "segment" || name == "score_bias";
    require(is_float(x.dtype()) || may_be_whole, "`{}` in {} holds integers; save it as f64, f32 or bf16",
            name, path);
  }
}

/// The operator checks shapes. Values are checked here, because a kernel cannot stop to complain. Padding may
/// hold anything, so they are taken as the call has cleaned them.
void check_attend_values(const internal::AttentionCall& call, Named inputs, const std::string& path) {
  const Named cleaned{
      {"q", call.q}, {"k", call.k}, {"v", call.v}, {"presence", call.presence}, {"time", call.time}};
  for (const auto& [name, x] : cleaned) {
    if (x) inputs[name] = x;
  }
  for (const std::string& name : call.variant.token_values()) inputs[name] = call.learned.at(name);
  if (const auto bias = inputs.extract("score_bias"))
    require(all_finite(maximum(bias.mapped(), 0)),
            "`score_bias` in {} holds a NaN or +∞; it takes finite numbers, and −∞ to hide a key", path);
  for (const auto& [name, x] : inputs)
    require(all_finite(x), "`{}` in {} holds a NaN or an infinity; give finite numbers", name, path);

  using Domain = internal::LearnedTensor::Domain;
  std::map<std::string, Domain> domains{{"presence", Domain::not_negative}};
  for (const auto& [name, tensor] : internal::learned_tensors(call.variant, {call.heads(), call.width, 1}))
    domains[name] = tensor.domain;
  for (const auto& [name, domain] : domains) {
    if (!inputs.contains(name)) continue;
    for (const double value : inputs.at(name).values()) {
      require(domain != Domain::not_negative || value >= 0, "`{}` in {} holds {}; it cannot be negative",
              name, path, value);
      require(domain != Domain::positive || value > 0, "`{}` in {} holds {}; it must be above 0", name, path,
              value);
    }
  }
}

void warn_of_surprising_masks(const Variant& variant, const Named& inputs) {
  if (inputs.contains("mask") && is_float(inputs.at("mask").dtype()) &&
      sum(cast(inputs.at("mask"), DType::f32)).item() == 0)
    warn(
        "`mask` is all zeros, which hides every key; if it is meant to be added to the scores, name it "
        "`score_bias`");
  const internal::Part* filter = internal::part_that(&internal::Part::reads_future, variant);
  if (filter != nullptr && (inputs.contains("mask") || inputs.contains("score_bias")))
    warn(fmt::format("{} filters the whole window, so hidden tokens still reach the others", filter->name));
}

/// Softmax gives a key at −1e9 no weight, but a filter, a mean or a count still takes it in.
void warn_of_half_hidden_keys(const Variant& variant, Named inputs, const AttentionOptions& options) {
  if (!inputs.contains("score_bias")) return;
  const Tensor bias = inputs.at("score_bias");
  const Tensor is_very_low = (bias < -9999) * (bias > -HUGE_VAL);
  if (sum(is_very_low).item() == 0) return;
  const Tensor given = attend_named(variant, inputs, options);
  inputs["score_bias"] = where(is_very_low, -HUGE_VAL, bias);
  const Tensor hidden = attend_named(variant, inputs, options);
  if (relative_error(where(hidden, given, 0), hidden) > 1e-4)
    warn(
        fmt::format("under {} the keys with a very low `score_bias` still change the result; only −∞ or "
                    "`mask` hides a key",
                    variant.name()));
}

void warn_of_coarse_time(const Named& inputs) {
  if (!inputs.contains("time") || !is_float(inputs.at("time").dtype()) ||
      inputs.at("time").dtype() == DType::f64)
    return;
  const bool is_bf16 = inputs.at("time").dtype() == DType::bf16;
  if (sum(abs(cast(inputs.at("time"), DType::f32)) > (is_bf16 ? 0x1p8 : 0x1p24)).item() > 0)
    warn("`time` is so large that its type cannot tell whole numbers apart; save it as f64 or i64");
}

/// Names the line of a formula, if one is at fault.
[[noreturn]] void refuse_result(const Variant& variant, const Named& inputs, const AttentionOptions& options,
                                const std::string& result, DType dtype) {
  const std::string blame = internal::formula::blame_for([&] { attend_named(variant, inputs, options); });
  fail("{} gives no finite `{}` in {} for these inputs{}", variant.name(), result, dtype,
       blame.empty() ? "; scale them down, and keep its noises, widths and centres above 0" : blame);
}

/// A misspelt `mask` would otherwise change the result without a word.
void warn_of_unread_inputs(const Variant& variant, const Named& inputs) {
  const std::vector<std::string> read = names_read_by(variant, inputs.at("q"));
  for (const auto& input : inputs) {
    if (std::count(read.begin(), read.end(), input.first) == 0)
      warn(fmt::format("{} does not read `{}`, only {}", variant.name(), input.first, listed(read)));
  }
}

class AttendCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"NAME", &name_, "The variant"},
            {"IN", &input_,
             "Holds q, k, v, the variant's tensors, and perhaps dy, mask, score_bias, segment and time"},
            {"OUT", &output_, "Receives y and, given dy, the gradients: dq, dk, dv, dtau and so on"},
            {"--bidirectional", &bidirectional_, "Let queries see later keys too"},
            {"--window", &window_, "Keep only the keys less than N places away (0: all)"},
            {"--plain", &plain_, "Use the reference, which builds the whole weight matrix"}};
  }

  Json run(const Context& context) override {
    const Variant variant(name_);
    const Named inputs = load_tensors(input_);
    std::error_code absent;
    require(!std::filesystem::equivalent(input_, output_, absent),
            "{} is the input; name another file for OUT", output_);
    check_attend_types(variant, inputs, input_);

    const DType given = inputs.at("q").dtype();
    const Device device = given == DType::f64 ? Device::cpu : context.device;
    const DType dtype = device == Device::cpu ? wide(given) : given;
    const AttentionOptions options{.causal = !bidirectional_, .window = window_, .plain = plain_};
    const Named on_cpu = placed(inputs, wide(given), Device::cpu);
    const internal::AttentionCall call(variant, inputs_named(on_cpu), options);
    check_attend_values(call, on_cpu, input_);
    require_right_kernels(device, {.dtype = dtype,
                                   .variants = {variant},
                                   .head_width = call.width,
                                   .value_width = call.v.size(3),
                                   .time_stamps = inputs.contains("time"),
                                   .masking = call.masking.mask || call.masking.documents,
                                   .heads = call.heads()});
    const Named results =
        run_trial(variant, device == Device::cpu ? on_cpu : placed(inputs, dtype, device), options);
    std::vector<std::vector<std::string>> rows;
    Json shapes = Json::object();
    for (const auto& [name, x] : results) {
      if (!all_finite(x)) refuse_result(variant, on_cpu, options, name, dtype);
      rows.push_back({name, to_string(x.dtype()), to_string(x.shape())});
      shapes[name] = std::vector<Index>(x.shape().begin(), x.shape().end());
    }
    warn_of_unread_inputs(variant, inputs);
    warn_of_surprising_masks(variant, inputs);
    warn_of_half_hidden_keys(variant, on_cpu, options);
    warn_of_coarse_time(inputs);
    save_tensors(output_, results);
    context.print(fmt::format("wrote {}\n{}", output_, format_table(rows, "  ")));
    return {
        {"attention", name_}, {"device", to_string(device)}, {"dtype", to_string(dtype)}, {"shapes", shapes}};
  }

 private:
  std::string name_, input_, output_;
  bool bidirectional_ = false, plain_ = false;
  Index window_ = 0;
};

}  // namespace

std::unique_ptr<Command> attend_command() { return std::make_unique<AttendCommand>(); }

}  // namespace tacet::apps
