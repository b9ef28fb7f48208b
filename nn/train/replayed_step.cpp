#include "nn/train/replayed_step.h"

#include <algorithm>

namespace tacet::internal {

ReplayedStep::ReplayedStep(Device device, const std::vector<Variant>& variants,
                           std::function<void(const StepInputs&)> work)
    : device_(device), work_(std::move(work)) {
  for (const Variant& variant : variants) warm_ends_.push_back(static_cast<Index>(variant.number("warm")));
}

Index ReplayedStep::variants_warming(Index step) const {
  return std::count_if(warm_ends_.begin(), warm_ends_.end(), [&](Index end) { return step < end; });
}

bool ReplayedStep::fits(Index step, const NamedTensors& batch) const {
  const auto alike = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.shape() == b.second.shape() && a.second.dtype() == b.second.dtype();
  };
  return graph_ && variants_warming(step) == variants_warming(inputs_.step) &&
         std::equal(batch.begin(), batch.end(), inputs_.batch.begin(), inputs_.batch.end(), alike);
}

void ReplayedStep::operator()(Index step, const NamedTensors& batch, bool may_replay) {
  if (!fits(step, batch)) {
    graph_.emplace(device_, [this] { work_(inputs_); });
    inputs_ = {};
    for (const auto& [name, x] : batch) inputs_.batch[name] = Tensor::empty(x.shape(), x.dtype(), device_);
    if (is_warming(step)) inputs_.warm_step = Tensor::empty({1}, DType::i32, device_);
  }
  for (const auto& [name, x] : batch) inputs_.batch.at(name).assign(x);
  inputs_.step = step;
  if (inputs_.warm_step) inputs_.warm_step.fill(static_cast<double>(step));
  if (may_replay) return (*graph_)();
  work_(inputs_);
}

}  // namespace tacet::internal
