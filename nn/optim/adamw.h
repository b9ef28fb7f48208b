#pragma once

#include "nn/layers/parameters.h"
#include "nn/optim/optimiser.h"

namespace tacet {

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

/// AdamW with clipping and its schedule, in three kernels whatever the model. It never waits for the device.
class AdamW : public internal::Optimiser {
 public:
  /// The parameters must be initialised, and outlive the optimiser.
  AdamW(const Parameters& parameters, const AdamWConfig& config);

  /// Uses up the gradients that `backward` has left. One that is not finite changes no weight, and throws
  /// Diverged: at once on the CPU, and on the GPU from the next call that waits for it, such as `item` or
  /// `synchronize`.
  void step();
  /// Internal: the same from a gradient laid out like Parameters::flat, such as a sum over processes. It
  /// leaves Diverged to `watch_for_divergence`.
  void step(const Tensor& flat_gradient) override;
  void watch_for_divergence() const;   // internal
  void mark_written() const override;  // internal

  /// The number of steps taken, as one i32 on the device. Dropout reads it.
  const Tensor& clock() const override { return clock_; }
  /// Of the last step, before clipping. Waits for the device.
  double gradient_norm() const;
  /// Internal: the same without the wait. The next step overwrites it.
  Tensor gradient_norm_on_device() const override;
  double rate_at(Index step) const override;

  /// Handles to all that resuming needs; assign to them to restore it.
  std::map<std::string, Tensor> state() const override {
    return {{"first", first_}, {"second", second_}, {"clock", clock_}};
  }

 protected:
  // Internal: the two halves of a step, for Muon.
  /// Works out the gradient's norm and the step's `factors_`, and advances the clock.
  void plan(const Tensor& flat_gradient);
  /// Moves the weights from `begin` up to `end` of the flat buffer.
  void update(const Tensor& flat_gradient, Index begin, Index end);

  const Parameters& parameters_;
  AdamWConfig config_;
  Tensor first_, second_, clock_, factors_;
  Tensor norm_sum_;  // for watch_gradient_norm
};

}  // namespace tacet
