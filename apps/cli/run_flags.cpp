#include "apps/cli/run_flags.h"

#include "apps/check/first_use.h"
#include "apps/cli/console.h"
#include "apps/cli/definitions.h"
#include "engine/check.h"
#include "nn/runs/weights.h"

namespace tacet::apps {

std::vector<Flag> RunFlags::flags() {
  return {{"RUN", &folder, "The folder of a run"},
          {"--weights",
           &weights,
           "Those with the lowest validation loss, or the last (best)",
           {"best", "latest"}},
          {"--attention", &attention, "Put another variant under the trained weights"},
          {"--dtype",
           &dtype,
           "Type of the activations (as trained on a GPU that has bf16, else f32)",
           {"f32", "bf16"}}};
}

Run RunFlags::open(const Context& context) const {
  RunOptions options{
      weights == "best" ? RunWeights::best : RunWeights::latest, context.device, {}, attention};
  if (dtype) options.dtype = *dtype == "f32" ? DType::f32 : DType::bf16;
  Run run = load_run(folder, options);
  require_same_formulas(run.model->config(), folder);
  if (!attention.empty()) warn_of_changed_tensors(run.recipe.model, run.model->config());
  require_right_kernels(context.device, use_of_model(run.model->config(), run.model->dtype(), false));
  return run;
}

void warn_of_changed_tensors(const ModelConfig& trained, const ModelConfig& model) {
  auto left = Transformer(trained).parameters().shapes();
  std::vector<std::string> fresh;
  for (const auto& [name, shape] : Transformer(model).parameters().shapes()) {
    if (left.contains(name) && internal::weight_fits(left.at(name), shape)) {
      left.erase(name);
    } else {
      fresh.push_back(name);
    }
  }
  if (!fresh.empty())
    warn_unless_refused(
        fmt::format("this attention has tensors that the run did not train, so they have their starting "
                    "values: {} in all, such as {}",
                    fresh.size(), fresh.front()));
  if (!left.empty())
    warn_unless_refused(
        fmt::format("the run trained tensors that this attention does not use: {} in all, such as {}",
                    left.size(), left.begin()->first));
}

}  // namespace tacet::apps
