// A model's named parameters. They are declared first, and then all given memory at once, in one flat buffer,
// so that the optimiser sees a single long vector.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <string>

#include "engine/random.h"
#include "engine/tape.h"

namespace tacet {

/// Draws a parameter's first values on the CPU. They broadcast to its shape.
using Start = std::function<Tensor(Random&, const Shape&)>;
Start start_normal(double deviation);
Start start_uniform(double bound);
Start start_constant(double value);

/// A handle that stands for its tensor wherever one is expected. A default one stands for "not given".
class Parameter {
 public:
  Parameter() = default;

  const Tensor& tensor() const;
  operator const Tensor&() const { return tensor(); }

 private:
  friend class Parameters;
  explicit Parameter(const Tensor* value) : value_(value) {}

  const Tensor* value_ = nullptr;
};

/// A number that is not trained, but follows the training step until `steps` are done.
struct ScheduledNumber {
  Index steps;
  std::function<double(Index step)> value_at;
  Index step = -1;  // that `value` was last set for
  Tensor value;     // one number on the device, so that a captured step reads each new value
};

class Parameters {
 public:
  Parameters() = default;
  Parameters(const Parameters&) = delete;  // handles point into it
  Parameters& operator=(const Parameters&) = delete;

  Parameter add(const std::string& name, const Shape& shape, Start start, bool decays);
  const ScheduledNumber& add_scheduled(Index steps, std::function<double(Index)> value_at);
  /// How many numbers have been declared.
  Index count() const;
  std::map<std::string, Shape> shapes() const;

  /// Allocates and draws everything. A parameter's values depend only on the seed and its name, so two
  /// models start alike in all that they share. Parameters have the wide type of `dtype`.
  void initialise(std::uint64_t seed, Device device = Device::cpu, DType dtype = DType::f32);
  /// The same, but a parameter that is `given` takes those values, which may broadcast, and is not drawn.
  void initialise_from(const std::map<std::string, Tensor>& given, std::uint64_t seed, Device device,
                       DType dtype);

  /// Handles to the live values.
  std::map<std::string, Tensor> tensors() const;
  /// Copies in every tensor whose name is a parameter's.
  /// Returns the names of the parameters that were left as they were.
  std::vector<std::string> load(const std::map<std::string, Tensor>& tensors) const;

  /// Sets the scheduled numbers for this training step. Returns how many of them are still changing.
  Index follow_schedules(Index step) const;

  /// For optimisers: all values, with zeros as padding between parameters. The first `decaying` ones decay.
  const Tensor& flat() const { return flat_; }
  Index decaying() const { return decaying_; }
  /// The gradients so far, laid out like `flat`; zeros where none arrived.
  Tensor flat_gradient() const;
  void clear_gradients() const;

 private:
  struct Entry {
    std::string name;
    Shape shape;
    Start start;
    bool decays;
    Tensor value;
    std::function<Tensor()> home;  // its place in the flat gradient
  };
  std::deque<Entry> entries_;
  mutable std::deque<ScheduledNumber> scheduled_;
  Tensor flat_;
  std::function<Tensor()> flat_gradient_;
  Index decaying_ = 0;
};

}  // namespace tacet
