#pragma once

#include <memory>
#include <stdexcept>

#include "nn/layers/parameters.h"

namespace tacet {

namespace internal {
struct OptimiserState;
}

/// After the warm-up, `cosine` falls to `last_rate`. `wsd` stays level, and falls in a straight line to 0
/// over the last 60% of the steps.
enum class Schedule { cosine, wsd };

/// The rate rises linearly to `rate` over `warm_up` steps, and then follows the schedule until `steps`.
struct AdamWConfig {
  /// As a `last_rate`: a tenth of `rate`, and at most 1e-4.
  static constexpr double automatic = -1;

  double rate = 1e-3, last_rate = automatic;
  Index warm_up = 100, steps = 2000;
  double beta1 = 0.9, beta2 = 0.99;
  double decay = 0.1;
  double clip = 1;  // the gradient's largest norm; 0: no clipping
  Schedule schedule = Schedule::cosine;
};

/// Training has met a loss or a gradient that is not finite. That is not bad input, so it is no Error.
class Diverged : public std::runtime_error {
 public:
  Diverged(const std::string& message, Index at) : std::runtime_error(message), step(at) {}
  /// Says that `what`, such as "loss", is not finite at that step. A `blame` takes the place of the usual
  /// advice.
  Diverged(Index at, const std::string& what, const std::string& blame = "");

  Index step;  // counted from 1
};

/// What all optimisers share: clipping, the rate's schedule and the count of steps. All that changes from
/// step to step lives on the device, so a step never waits for it, and can be replayed from a graph.
class Optimiser {
 public:
  virtual ~Optimiser();
  Optimiser(const Optimiser&) = delete;
  Optimiser& operator=(const Optimiser&) = delete;

  /// Uses up the gradients that `backward` has left. One that is not finite changes no weight, and throws
  /// Diverged: at once on the CPU, and on the GPU from the next call that waits for it, such as `item` or
  /// `synchronize`.
  void step();

  /// The two halves of `step`, for a gradient of your own, such as a mean over processes. It is laid out like
  /// Parameters::flat.
  void step(const Tensor& flat_gradient);
  void watch_for_divergence() const;
  /// Tells the tape what a step writes to. A step that is replayed from a graph cannot do so itself.
  void mark_written() const;

  /// The number of steps taken, as one i32 on the device. Dropout reads it.
  const Tensor& clock() const;
  /// Of the last step, before clipping. The first waits for the device; the next step overwrites the second.
  double gradient_norm() const;
  Tensor gradient_norm_on_device() const;
  double rate_at(Index step) const;

  /// Handles to all that resuming needs; assign to them to restore it.
  std::map<std::string, Tensor> state() const;

 protected:
  /// The parameters must be initialised, and outlive the optimiser.
  Optimiser(const Parameters& parameters, const AdamWConfig& config);

 private:
  /// Moves the weights, once the step's rate and clipping have been worked out.
  virtual void update(const internal::OptimiserState& state, const Tensor& flat_gradient) const = 0;

  std::unique_ptr<internal::OptimiserState> state_;
};

}  // namespace tacet
