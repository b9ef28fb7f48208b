// `tacet explain`: a formula's forward pass, the backward pass that is derived from it, and how each device
// runs it.
#include "ops/formula/weights/explain.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/cli/command.h"
#include "engine/check.h"
#include "nn/runs/run.h"
#include "nn/runs/run_config.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/weights/attend.h"

namespace tacet::apps {
namespace {

namespace formula = internal::formula;

std::string size_of_program(const formula::Program& program) {
  Index passes = 0;
  Index steps = 0;
  for (Index n = 0; n < std::ssize(program.code); ++n) {
    if (program.code[n].direction == kernels::formula::Direction::once) continue;
    ++steps;
    passes += program.code[n].pass_end == n + 1 ? 1 : 0;
  }
  return fmt::format("{} for each pair, in {} {} over the row", steps, passes,
                     passes == 1 ? "pass" : "passes");
}

/// The remarks line up, unless a statement is very long.
std::string steps_as_text(const std::vector<formula::Step>& steps) {
  std::size_t width = 0;
  for (const formula::Step& step : steps)
    width = std::max(width, step.statement.size() < 70 ? step.statement.size() : 0);
  std::string text;
  for (const auto& [statement, remark] : steps)
    text += remark.empty() ? fmt::format("  {}\n", statement)
                           : fmt::format("  {:{}}  # {}\n", statement, width, remark);
  return text;
}

Json steps_as_json(const std::vector<formula::Step>& steps) {
  Json lines = Json::array();
  for (const formula::Step& step : steps) lines.push_back(step.statement);
  return lines;
}

/// Of a run, the first layer with a formula.
Variant variant_to_explain(const std::string& subject) {
  if (!holds_run(subject)) return Variant(subject);
  const std::vector<Variant> layers = internal::config_of_run(subject).recipe.model.variants();
  const auto found =
      std::ranges::find_if(layers, [](const Variant& layer) { return !layer.formula().empty(); });
  return found != layers.end() ? *found : layers[0];
}

class ExplainCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"NAME", &name_, "A variant whose base is a formula, or a run that has one"},
            {"--rule", &shows_rule_, "Also print the C++ that the GPU compiles for a one-pass formula"}};
  }

  Json run(const Context& context) override {
    const Variant variant = variant_to_explain(name_);
    variant.learned(4, 32);  // which refuses a wrong start or size
    const internal::Base& base = internal::base_of(variant);
    require(base.formula != nullptr,
            "'{}' is written by hand, and docs/guide/ derives its backward pass; explain takes a formula, "
            "such as fox or one from --define",
            base.name);
    const formula::Compiled& compiled = base.formula->compiled(variant, 4, 32);
    const formula::Programs programs(compiled.formula, {.scale = 0.5});
    const formula::Explanation maths = formula::explain(base.formula->formula);

    const std::string cpu =
        fmt::format("interpreted, a vector of queries at a time. Instructions forward: {}; with backward: {}",
                    size_of_program(programs.forward), size_of_program(programs.backward));
    const std::string obstacle =
        formula::changes_dot(variant, false) ? "it reads dot beside c or tau" : compiled.one_pass.obstacle;
    const std::string gpu =
        obstacle.empty() ? "one pass: printed as a rule for the tiled kernels, and compiled by NVRTC"
                         : "the general path: interpreted between batched products, because " + obstacle;
    const std::string rule = shows_rule_ && obstacle.empty() ? compiled.one_pass.printed : "";
    context.print(fmt::format(
        "{}\n\nforward, for query i and a key j that it sees\n{}\nbackward\n{}\nCPU: {}\nGPU: {}\n{}",
        base.text, steps_as_text(maths.forward), steps_as_text(maths.backward), cpu, gpu,
        rule.empty() ? "" : "\n" + rule));
    Json result{{"attention", variant.name()},
                {"formula", base.text},
                {"forward", steps_as_json(maths.forward)},
                {"backward", steps_as_json(maths.backward)},
                {"one_pass", obstacle.empty()},
                {"cpu", cpu},
                {"cuda", gpu}};
    if (shows_rule_) result["rule"] = rule;
    return result;
  }

 private:
  std::string name_;
  bool shows_rule_ = false;
};

}  // namespace

std::unique_ptr<Command> explain_command() { return std::make_unique<ExplainCommand>(); }

}  // namespace tacet::apps
