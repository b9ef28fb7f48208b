#include "apps/cli/run_flags.h"

#include "apps/check/first_use.h"
#include "apps/cli/definitions.h"
#include "engine/check.h"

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
  require(dtype != "bf16" || context.device == Device::cuda, "--dtype bf16 needs a GPU; use f32 on the CPU");
  RunOptions options{
      weights == "best" ? RunWeights::best : RunWeights::latest, context.device, {}, attention};
  if (dtype) options.dtype = *dtype == "f32" ? DType::f32 : DType::bf16;
  Run run = load_run(folder, options);
  require_same_formulas(run.model->config(), folder);
  require_right_kernels(context.device, use_of_model(run.model->config(), run.model->dtype(), false));
  return run;
}

}  // namespace tacet::apps
