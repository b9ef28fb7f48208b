#include "apps/lab/tasks/fit.h"

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/device.h"
#include "engine/io/files.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/view.h"

namespace tacet::apps {

TaskLinear::TaskLinear(Parameters& parameters, const std::string& name, Index in, Index out, bool has_bias) {
  const Start start = start_uniform(1 / std::sqrt(static_cast<double>(in)));
  weight_ = parameters.add(name + ".weight", {out, in}, start, true);
  if (has_bias) bias_ = parameters.add(name + ".bias", {out}, start, true);
}

Tensor TaskLinear::operator()(const Tensor& x) const { return linear(x, weight_, bias_); }

AdamWConfig steady_adam(const TaskRequest& request, double decay) {
  return {.rate = *request.rate,
          .last_rate = *request.rate,
          .warm_up = 0,
          .steps = *request.steps,
          .beta2 = 0.999,
          .decay = decay,
          .clip = 0};
}

std::vector<Variant> task_variants(const TaskRequest& request) {
  std::vector<Variant> variants;
  for (const std::string& name : split(request.attention, '/')) variants.emplace_back(name);
  return variants;
}

Json fit_task(const TaskRequest& request, const Parameters& parameters, const AdamWConfig& optimiser,
              const std::function<NamedTensors(Random&, Index step)>& draw,
              const std::function<Tensor(const StepInputs&)>& loss) {
  const Index steps = *request.steps, stretch = std::clamp<Index>(steps / 50, 1, 100);
  AdamW adam(parameters, optimiser);
  reset_peak_memory(request.device);
  const Tensor total = Tensor::empty({}, DType::f32, request.device);  // of the losses of a stretch
  internal::ReplayedStep take_step(request.device, task_variants(request), [&](const StepInputs& inputs) {
    const Tensor value = loss(inputs);
    backward(value);
    adam.step();
    total.assign(total + detach(value));
  });
  const auto start = std::chrono::steady_clock::now();
  std::string curve;
  double recent = 0;
  for (Index done = 0; done < steps;) {
    // The loss is read once a stretch, since reading waits for the device.
    const Index count = std::min(stretch, steps - done);
    total.fill(0);
    for (const Index end = done + count; done < end; ++done) {
      Random random = Random(request.seed).fork("batches").fork(done);
      take_step(done, draw(random, done));
    }
    recent = total.item() / static_cast<double>(count);
    if (!std::isfinite(recent))
      throw std::runtime_error(
          fmt::format("training diverged by step {}: the loss is not finite; lower --lr", done));
    curve += Json{{"step", done}, {"train_loss", recent}}.dump() + '\n';
    if (request.progress) request.progress(done, steps, recent);
  }
  const std::chrono::duration<double, std::milli> spent = std::chrono::steady_clock::now() - start;
  save_task_file(request, "metrics.jsonl", curve);
  return {{"train_loss", recent},
          {"steps", steps},
          {"ms_per_step", spent.count() / static_cast<double>(steps)},
          {"peak_mib", static_cast<double>(memory_use(request.device).peak) / (1 << 20)},
          {"device", to_string(request.device)}};
}

StepInputs test_inputs(const TaskRequest& request, const NamedTensors& batch) {
  StepInputs inputs{.step = *request.steps};
  for (const auto& [name, x] : batch) inputs.batch[name] = to_device(x, request.device);
  return inputs;
}

void save_task_file(const TaskRequest& request, const std::string& name, const std::string& text) {
  if (!request.out.empty()) internal::write_file(request.out + "/" + name, text);
}

}  // namespace tacet::apps
