#include "apps/tasks/fit.h"

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/device.h"
#include "engine/files.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"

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

Json fit_task(const TaskRequest& request, const Parameters& parameters, const AdamWConfig& optimiser,
              const std::function<Tensor(Random&, Index step)>& loss) {
  const Index steps = *request.steps, stretch = std::clamp<Index>(steps / 50, 1, 100);
  AdamW adam(parameters, optimiser);
  reset_peak_memory(request.device);
  const auto start = std::chrono::steady_clock::now();
  std::string curve;
  double recent = 0;
  for (Index done = 0; done < steps;) {
    // The loss is read once a stretch, since reading waits for the device.
    const Index count = std::min(stretch, steps - done);
    Tensor total = Tensor::zeros({}, DType::f32, request.device);
    for (const Index end = done + count; done < end; ++done) {
      Random batch = Random(request.seed).fork("batches").fork(done);
      const Tensor value = loss(batch, done);
      backward(value);
      adam.step();
      total = total + detach(value);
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

void save_task_file(const TaskRequest& request, const std::string& name, const std::string& text) {
  if (!request.out.empty()) internal::write_file(request.out + "/" + name, text);
}

}  // namespace tacet::apps
