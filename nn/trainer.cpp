#include "nn/trainer.h"

#include "engine/check.h"
#include "engine/graph.h"
#include "ops/elementwise.h"
#include "ops/view.h"

namespace tacet {

Trainer::Trainer(Transformer& model, TrainerConfig config)
    : model_(model),
      config_(std::move(config)),
      optimiser_(model.parameters(), config_.optimiser),
      loss_(Tensor::zeros({}, wide(model.dtype()), model.device())) {
  require(config_.accumulate >= 1, "Trainer: accumulate must be 1 or more, not {}", config_.accumulate);
  for (const Variant& variant : model.config().variants())
    steady_from_ = std::max(steady_from_, static_cast<Index>(variant.number("warm")));
}

Trainer::~Trainer() = default;

void Trainer::find_gradient() {
  const Index size = batch_.ids.size(0) / config_.accumulate;
  model_.parameters().clear_gradients();
  for (Index first = 0; first < batch_.ids.size(0); first += size) {
    const Pass pass{.training = true,
                    .noise = {0, config_.seed, optimiser_.clock(), config_.first_sequence + first},
                    .plain = config_.plain};
    const Tensor loss =
        model_.loss(slice(batch_.ids, 0, first, size), slice(batch_.targets, 0, first, size), pass) /
        static_cast<double>(config_.accumulate);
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
  // Processes may talk through the host, which a graph cannot hold; then the update stays outside it.
  const auto work = [this] {
    find_gradient();
    if (!config_.average) optimiser_.step(gradient_);
  };
  if (shape != batch_.ids.shape()) {
    batch_ = {Tensor::empty(shape, DType::i32, model_.device()),
              Tensor::empty(shape, DType::i32, model_.device())};
    graph_ = std::make_unique<internal::Graph>(model_.device(), work);
  }
  batch_.ids.assign(batch.ids);
  batch_.targets.assign(batch.targets);
  model_.steps_trained() < steady_from_ ? work() : (*graph_)();
  if (config_.average) {
    config_.average(gradient_);
    config_.average(loss_);
    optimiser_.step(gradient_);
  }
  model_.set_steps_trained(model_.steps_trained() + 1);
  return loss_;
}

}  // namespace tacet
