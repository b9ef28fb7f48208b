#include "nn/layers/parameters.h"

#include "engine/check.h"
#include "kernels/math/number.h"
#include "ops/view.h"

namespace tacet {

Start start_normal(double deviation) {
  return [=](Random& random, const Shape& shape) { return random.normal(shape, deviation); };
}

Start start_uniform(double bound) {
  return [=](Random& random, const Shape& shape) { return random.uniform(shape, -bound, bound); };
}

Start start_constant(double value) {
  return [=](Random&, const Shape&) { return Tensor::full({}, value, DType::f64); };
}

const Tensor& Parameter::tensor() const {
  static const Tensor none;
  require(value_ == nullptr || *value_, "a parameter was used before Parameters::initialise");
  return value_ != nullptr ? *value_ : none;
}

Parameter Parameters::add(const std::string& name, const Shape& shape, Start start, bool decays) {
  require(!flat_, "the parameter '{}' was added after Parameters::initialise", name);
  for (const Entry& entry : entries_)
    require(entry.name != name, "there are two parameters named '{}'", name);
  entries_.push_back({name, shape, std::move(start), decays});
  return Parameter(&entries_.back().value);
}

const ScheduledNumber& Parameters::add_scheduled(Index steps, std::function<double(Index)> value_at) {
  require(!flat_, "a scheduled number was added after Parameters::initialise");
  scheduled_.push_back({steps, std::move(value_at)});
  return scheduled_.back();
}

Index Parameters::follow_schedules(Index step) const {
  Index changing = 0;
  for (ScheduledNumber& number : scheduled_) {
    if (step >= number.steps) continue;
    number.value.fill(number.value_at(step));
    number.step = step;
    ++changing;
  }
  return changing;
}

Index Parameters::count() const {
  Index total = 0;
  for (const Entry& entry : entries_) total = Shape{total + entry.shape.count()}.count();
  return total;
}

std::map<std::string, Shape> Parameters::shapes() const {
  std::map<std::string, Shape> found;
  for (const Entry& entry : entries_) found[entry.name] = entry.shape;
  return found;
}

void Parameters::initialise(std::uint64_t seed, Device device, DType dtype) {
  initialise_from({}, seed, device, dtype);
}

void Parameters::initialise_from(const std::map<std::string, Tensor>& given, std::uint64_t seed,
                                 Device device, DType dtype) {
  // Each parameter starts on an aligned address.
  const auto room = [](const Entry& entry) { return kernels::round_up(entry.shape.count(), 64); };
  Index size = 0;
  decaying_ = 0;
  for (const Entry& entry : entries_) {
    size += room(entry);
    decaying_ += entry.decays ? room(entry) : 0;
  }
  flat_ = Tensor::zeros({size}, wide(dtype), device);
  for (ScheduledNumber& number : scheduled_) {
    number.value = Tensor::empty({1}, wide(dtype), device);
    number.step = -1;
  }
  // Made on first use: a model that is only evaluated never pays for it.
  flat_gradient_ = [buffer = std::make_shared<Tensor>(), like = flat_] {
    return *buffer ? *buffer : *buffer = Tensor::zeros_like(like);
  };

  Index next_decaying = 0, next_other = decaying_;
  for (Entry& entry : entries_) {
    Index& next = entry.decays ? next_decaying : next_other;
    const auto part = [first = next, shape = entry.shape](const Tensor& whole) {
      return reshape(slice(whole, 0, first, shape.count()), shape);
    };
    next += room(entry);
    Random random = Random(seed).fork("parameters").fork(entry.name);
    entry.value = variable(part(flat_));
    entry.value.assign(given.contains(entry.name) ? given.at(entry.name) : entry.start(random, entry.shape));
    entry.home = [part, whole = flat_gradient_] { return part(whole()); };
    internal::set_home(entry.value, entry.home);
  }
}

std::map<std::string, Tensor> Parameters::tensors() const {
  std::map<std::string, Tensor> found;
  for (const Entry& entry : entries_) found[entry.name] = Parameter(&entry.value);
  return found;
}

std::vector<std::string> Parameters::load(const std::map<std::string, Tensor>& tensors) const {
  std::vector<std::string> missing;
  for (const Entry& entry : entries_) {
    const auto found = tensors.find(entry.name);
    if (found == tensors.end()) {
      missing.push_back(entry.name);
    } else {
      require(found->second.shape() == entry.shape, "the weight '{}' has shape {}, but the model needs {}",
              entry.name, found->second.shape(), entry.shape);
    }
  }
  for (const Entry& entry : entries_) {  // only now, so that a refusal changes nothing
    if (tensors.contains(entry.name)) entry.value.assign(tensors.at(entry.name));
  }
  return missing;
}

Tensor Parameters::flat_gradient() const {
  require(static_cast<bool>(flat_), "the parameters were used before Parameters::initialise");
  for (const Entry& entry : entries_) {
    const Tensor found = gradient(entry.value), home = entry.home();
    if (!found) home.fill(0);
    if (found && found.data() != home.data()) home.assign(found);
  }
  return flat_gradient_();
}

void Parameters::clear_gradients() const {
  for (const Entry& entry : entries_) clear_gradient(entry.value);
}

}  // namespace tacet
