// What the training loop asks of an optimiser.
#pragma once

#include <map>
#include <string>

#include "engine/tensor.h"
#include "nn/optim/divergence.h"

namespace tacet::internal {

/// All that changes from step to step lives on the device, so that a step can be replayed from a graph.
class Optimiser {
 public:
  virtual ~Optimiser() = default;

  /// From a gradient laid out like Parameters::flat. It never waits for the device.
  virtual void step(const Tensor& flat_gradient) = 0;
  /// Tells the tape what a step writes to. A step that is replayed from a graph cannot do so itself.
  virtual void mark_written() const = 0;
  /// The number of steps taken, as one i32 on the device.
  virtual const Tensor& clock() const = 0;
  /// Of the last step, before clipping. The next step overwrites it.
  virtual Tensor gradient_norm_on_device() const = 0;
  virtual double rate_at(Index step) const = 0;
  /// Handles to all that resuming needs; assign to them to restore it.
  virtual std::map<std::string, Tensor> state() const = 0;
};

}  // namespace tacet::internal
