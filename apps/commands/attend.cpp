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
#include "ops/attention/core/catalogue.h"

namespace tacet::apps {
namespace {

/// The operator checks shapes. Values are checked here, because a kernel cannot stop to complain.
void check_attend_values(const Variant& variant, const Named& inputs, const std::string& path) {
  for (const char* name : {"q", "k", "v"})
    require(inputs.contains(name), "{} has no tensor `{}`; it needs q, k and v", path, name);
  for (const auto& [name, x] : inputs) {
    require(is_float(x.dtype()) || name == "mask" || name == "time",
            "`{}` in {} holds integers; save it as f64, f32 or bf16", name, path);
    require(all_finite(x), "`{}` in {} holds a NaN or an infinity; give finite numbers", name, path);
  }
  using Domain = internal::LearnedTensor::Domain;
  std::map<std::string, Domain> domains{{"presence", Domain::not_negative}};
  for (const auto& [name, tensor] : internal::learned_tensors(variant, {1, 2, 1}))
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

/// A misspelt `mask` would otherwise change the result without a word.
void warn_of_unread_inputs(const Variant& variant, const Named& inputs) {
  std::vector<std::string> read{"q", "k", "v", "dy", "mask", "time"};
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
            {"IN", &input_, "Holds q, k, v, the variant's tensors, and perhaps dy, mask and time"},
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
    check_attend_values(variant, inputs, input_);

    const DType given = inputs.at("q").dtype();
    const Device device = given == DType::f64 ? Device::cpu : context.device;
    const DType dtype = device == Device::cpu ? wide(given) : given;
    const Tensor& q = inputs.at("q");
    const Tensor& v = inputs.at("v");
    if (q.rank() == 4 && v.rank() == 4 && q.count() > 0 && v.count() > 0) {  // else the trial refuses them
      require_right_kernels(device, {.dtype = dtype,
                                     .variants = {variant},
                                     .head_width = q.size(3),
                                     .value_width = v.size(3),
                                     .time_stamps = inputs.contains("time")});
    }
    const Named results = run_trial(variant, placed(inputs, dtype, device),
                                    {.causal = !bidirectional_, .window = window_, .plain = plain_});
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
