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
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

void check_attend_types(const Named& inputs, const std::string& path) {
  for (const char* name : {"q", "k", "v"})
    require(inputs.contains(name), "{} has no tensor `{}`; it needs q, k and v", path, name);
  for (const auto& [name, x] : inputs) {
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
  if (inputs.contains("score_bias")) inputs["score_bias"] = maximum(inputs["score_bias"], 0);  // −∞ hides
  for (const auto& [name, x] : inputs)
    require(all_finite(x), "`{}` in {} holds a NaN or an infinity; give finite numbers", name, path);

  using Domain = internal::LearnedTensor::Domain;
  std::map<std::string, Domain> domains{{"presence", Domain::not_negative}};
  for (const auto& [name, tensor] : internal::learned_tensors(call.variant, {1, 2, 1}))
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

/// A misspelt `mask` would otherwise change the result without a word.
void warn_of_unread_inputs(const Variant& variant, const Named& inputs) {
  std::vector<std::string> read{"q", "k", "v", "dy", "mask", "score_bias", "segment", "time"};
  if (internal::part_that(&internal::Part::reads_presence, variant)) read.emplace_back("presence");
  for (const auto& learned : variant.learned(1, 2)) read.push_back(learned.first);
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
    check_attend_types(inputs, input_);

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
                                   .masking = call.masking.mask || call.masking.documents});
    const Named results =
        run_trial(variant, device == Device::cpu ? on_cpu : placed(inputs, dtype, device), options);
    std::vector<std::vector<std::string>> rows;
    Json shapes = Json::object();
    for (const auto& [name, x] : results) {
      require(all_finite(x),
              "{} gives no finite `{}` in {} for these inputs; scale them down, and keep its noises, widths "
              "and centres above 0",
              name_, name, dtype);
      rows.push_back({name, to_string(x.dtype()), to_string(x.shape())});
      shapes[name] = std::vector<Index>(x.shape().begin(), x.shape().end());
    }
    warn_of_unread_inputs(variant, inputs);
    warn_of_surprising_masks(variant, inputs);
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
