#include "nn/train/trainer.h"

#include "engine/check.h"
#include "nn/layers/rounded_weights.h"
#include "nn/train/replayed_step.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet {

Trainer::Trainer(Transformer& model, TrainerConfig config)
    : model_(model),
      config_(std::move(config)),
      optimiser_(model.parameters(), config_.optimiser),
      loss_(Tensor::zeros({}, wide(model.dtype()), model.device())) {
  require(config_.accumulate >= 1, "Trainer: accumulate must be 1 or more, not {}", config_.accumulate);
  // Processes may talk through the host, which a graph cannot hold; then the update stays outside it.
  const auto work = [this](const internal::StepInputs& inputs) {
    find_gradient(inputs);
    if (!config_.average) optimiser_.step(gradient_);
  };
  step_ = std::make_unique<internal::ReplayedStep>(model.device(), model.config().variants(), work);
}

Trainer::~Trainer() = default;

void Trainer::find_gradient(const internal::StepInputs& inputs) {
  const Tensor& ids = inputs.batch.at("ids");
  const Index size = ids.size(0) / config_.accumulate;
  const internal::RoundedWeights rounded(model_.parameters(), model_.dtype());
  model_.parameters().clear_gradients();
  for (Index first = 0; first < ids.size(0); first += size) {
    const Pass pass{.training = true,
                    .noise = {0, config_.seed, optimiser_.clock(), config_.first_sequence + first,
                              config_.first_dropout_hash},
                    .plain = config_.plain,
                    .warm_step = inputs.warm_step};
    Tensor loss =
        model_.loss(slice(ids, 0, first, size), slice(inputs.batch.at("targets"), 0, first, size), pass);
    if (config_.accumulate > 1) loss = loss / static_cast<double>(config_.accumulate);
    backward(loss);
    loss_.assign(first == 0 ? loss : loss_ + detach(loss));
  }
  gradient_ = model_.parameters().flat_gradient();
  model_.parameters().clear_gradients();  // a graph must leave none of its memory in use
}

const Tensor& Trainer::step(const Batch& batch) {
  const Shape& shape = batch.ids.shape();
  require(shape.rank() == 2 && shape.count() > 0 && batch.targets.shape() == shape,
          "Trainer: ids {} and targets {} must be one [B, T]", shape, batch.targets.shape());
  require(shape[0] % config_.accumulate == 0,
          "a batch of {} does not divide into {} parts; change the batch or accumulate", shape[0],
          config_.accumulate);
  const Index step = model_.steps_trained();
  const bool may_replay = !config_.plain || !step_->is_warming(step);  // the plain form takes p from the host
  (*step_)(step, {{"ids", cast(batch.ids, DType::i32)}, {"targets", cast(batch.targets, DType::i32)}},
           may_replay);
  if (config_.average) {
    config_.average(gradient_);
    config_.average(loss_);
    optimiser_.step(gradient_);
  }
  model_.set_steps_trained(step + 1);
  return loss_;
}

}  // namespace tacet
