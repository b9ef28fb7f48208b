// `tacet attend`: one attention call between safetensors files, through the code that training uses.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/check/first_use.h"
#include "apps/cli/command.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "engine/io/safetensors.h"
#include "ops/attention/core/bare_call.h"
#include "ops/attention/core/call.h"
#include "ops/check/trial.h"

namespace tacet::apps {
namespace {

using internal::all_finite, internal::inputs_named, internal::Named, internal::placed;

/// The operator checks the rest. These are converted before it sees them, and dy is the command's own.
void check_data(const Named& inputs, const std::string& path) {
  for (const char* name : {"q", "k", "v"})
    require(inputs.contains(name), "{} has no tensor `{}`; it needs q, k and v", path, name);
  for (const char* name : {"q", "k", "v", "dy"}) {
    require(!inputs.contains(name) || is_float(inputs.at(name).dtype()),
            "`{}` in {} holds integers; save it as f64, f32 or bf16", name, path);
  }
  require(!inputs.contains("dy") || all_finite(inputs.at("dy")),
          "`dy` in {} holds a NaN or an infinity; give finite numbers", path);
}

std::string with_name(std::string path, const std::string& name) {
  const std::size_t place = path.find("{}");
  return place == std::string::npos ? path : path.replace(place, 2, name);
}

class AttendCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"NAME", &names_,
             "The variant, or several joined by commas; then {} in IN and OUT stands for each name"},
            {"IN", &input_,
             "Holds q, k, v, the variant's tensors, and perhaps dy, mask, score_bias, segment and time"},
            {"OUT", &output_, "Receives y and, given dy, the gradients: dq, dk, dv, dtau and so on"},
            {"--bidirectional", &bidirectional_, "Let queries see later keys too"},
            {"--window", &window_, "Keep only the keys less than N places away (0: all)"},
            {"--plain", &plain_, "Use the reference, which builds the whole weight matrix"}};
  }

  Json run(const Context& context) override {
    const std::vector<std::string> names = split(names_, ',');
    if (names.size() <= 1) return call_once(context, names_);
    require(output_.find("{}") != std::string::npos,
            "several variants cannot all write to {}; put {{}} in OUT where the name goes", output_);
    Json calls;
    for (const std::string& name : names) calls.push_back(call_once(context, name));
    return {{"calls", calls}};
  }

 private:
  Json call_once(const Context& context, const std::string& variant_name) const {
    const Variant variant(variant_name);
    const std::string input = with_name(input_, variant_name);
    const std::string output = with_name(output_, variant_name);
    const Named inputs = load_tensors(input);
    std::error_code absent;
    require(!std::filesystem::equivalent(input, output, absent), "{} is the input; name another file for OUT",
            output);
    check_data(inputs, input);

    const DType dtype = inputs.at("q").dtype();
    const Device device = dtype == DType::f64 ? Device::cpu : context.device;
    const AttentionOptions options{.causal = !bidirectional_, .window = window_, .plain = plain_};
    const Named on_cpu = placed(inputs, wide(dtype), Device::cpu);
    const internal::AttentionCall call(variant, inputs_named(on_cpu), options);
    require_right_kernels(device, {.dtype = dtype,
                                   .variants = {variant},
                                   .head_width = call.width,
                                   .value_width = call.v.size(3),
                                   .time_stamps = inputs.contains("time"),
                                   .masking = call.masking.mask || call.masking.documents,
                                   .heads = call.heads()});
    const Named results =
        internal::run_trial(variant, placed(inputs, dtype, device), options, internal::attend_bare);
    std::vector<std::vector<std::string>> rows;
    Json shapes = Json::object();
    for (const auto& [name, x] : results) {
      if (!all_finite(x)) {
        fail("{} gives no finite `{}` in {} for these inputs{}", variant.name(), name, dtype,
             internal::cause_of_overflow([&] { internal::attend_named(variant, on_cpu, options); }));
      }
      rows.push_back({name, to_string(x.dtype()), to_string(x.shape())});
      shapes[name] = std::vector<Index>(x.shape().begin(), x.shape().end());
    }
    save_tensors(output, results);
    context.print(fmt::format("wrote {}\n{}", output, format_table(rows, "  ")));
    return {{"attention", variant_name},
            {"device", to_string(device)},
            {"dtype", to_string(dtype)},
            {"shapes", shapes}};
  }

  std::string names_, input_, output_;
  bool bidirectional_ = false, plain_ = false;
  Index window_ = 0;
};

}  // namespace

std::unique_ptr<Command> attend_command() { return std::make_unique<AttendCommand>(); }

}  // namespace tacet::apps
