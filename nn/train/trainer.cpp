#include "nn/train/trainer.h"

#include "engine/check.h"
#include "nn/optim/muon.h"
#include "nn/train/step.h"
#include "ops/view.h"

namespace tacet {

std::unique_ptr<Optimiser> optimiser_for(Transformer& model, const AdamWConfig& config, Method method) {
  if (method == Method::adamw) return std::make_unique<AdamW>(model.parameters(), config);
  std::vector<Tensor> matrices;
  for (const nn::Linear* linear : model.block_linears()) matrices.push_back(linear->weight());
  return std::make_unique<internal::Muon>(model.parameters(), config, matrices, model.dtype());
}

Trainer::Trainer(Transformer& model, TrainerConfig config)
    : model_(model),
      throws_on_divergence_(config.throws_on_divergence),
      optimiser_(optimiser_for(model, config.optimiser, config.method)) {
  const auto loss = [this, config](const internal::StepInputs& inputs) {
    const Dropout noise{
        .seed = config.seed, .clock = optimiser_->clock(), .first_sequence = inputs.first_sequence};
    Pass pass{.training = true, .noise = noise, .plain = config.plain};
    if (inputs.batch.contains("segment")) pass.segment = inputs.batch.at("segment");
    return model_.loss(inputs.batch.at("ids"), inputs.batch.at("targets"), pass);
  };
  const internal::StepConfig how{.dtype = model.dtype(),
                                 .accumulate = config.accumulate,
                                 .first_sequence = config.first_sequence,
                                 .average = std::move(config.average)};
  step_ = std::make_unique<internal::TrainingStep>(model.parameters(), loss, *optimiser_, how);
}

Trainer::~Trainer() = default;

const Tensor& Trainer::step(const Batch& batch) {
  const Shape& shape = batch.ids.shape();
  require(shape.rank() == 2 && shape.count() > 0 && batch.targets.shape() == shape,
          "Trainer: ids {} and targets {} must be one [B, T]", shape, batch.targets.shape());
  require(!batch.segment || (batch.segment.shape() == shape && !is_float(batch.segment.dtype())),
          "Trainer: segment {} must hold an integer for each of the ids {}", batch.segment.shape(), shape);
  internal::NamedTensors inputs{{"ids", cast(batch.ids, DType::i32)},
                                {"targets", cast(batch.targets, DType::i32)}};
  if (batch.segment) inputs["segment"] = batch.segment;
  const Index step = model_.steps_trained();
  const Tensor& loss = (*step_)(step, inputs);
  model_.set_steps_trained(step + 1);
  if (throws_on_divergence_) optimiser_->watch_for_divergence();
  return loss;
}

}  // namespace tacet
