#include "engine/random.h"

#include <numbers>
#include <numeric>

#include "engine/check.h"
#include "engine/context.h"
#include "kernels/cpu/threads.h"
#include "kernels/math/random.h"

namespace tacet {

Random Random::fork(std::uint64_t number) const { return Random(kernels::random_word(~key_, number)); }

Random Random::fork(std::string_view name) const {
  Random stream = fork(~std::uint64_t{0});
  for (const char letter : name) stream = stream.fork(static_cast<unsigned char>(letter));
  return stream;
}

std::uint64_t Random::word() { return kernels::random_word(key_, counter_++); }

Index Random::below(Index bound) {
  require(bound > 0, "Random::below: no number is below {}", bound);
  return static_cast<Index>(word() % static_cast<std::uint64_t>(bound));
}

double Random::uniform() { return static_cast<double>(word() >> 11) * 0x1p-53; }

/// The Box–Muller transform of the two halves of one word.
double Random::normal() {
  const std::uint64_t bits = word();
  const double radius = (static_cast<double>(bits >> 32) + 1) * 0x1p-32;
  const double angle = static_cast<double>(bits & 0xFFFFFFFFU) * 0x1p-32;
  return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi * angle);
}

std::vector<Index> Random::permutation(Index count) {
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (Index i = count - 1; i > 0; --i) std::swap(order[i], order[below(i + 1)]);
  return order;
}

/// Every draw takes one word, so threads can start anywhere in the stream.
template <class Draw>
Tensor Random::fill(const Shape& shape, DType dtype, Draw draw) {
  const Tensor made = Tensor::empty(shape, wide(dtype));
  const Index count = made.count();
  kernels::ThreadPool& pool = internal::current_context().pool();
  const int workers = pool.threads_for(count, count);
  pool.share_out(workers, workers, [&](Index piece, int) {
    Random stream = *this;
    stream.counter_ += count * piece / workers;
    for (Index i = count * piece / workers; i < count * (piece + 1) / workers; ++i) {
      if (dtype == DType::f64) {
        static_cast<double*>(made.data())[i] = draw(stream);
      } else {
        static_cast<float*>(made.data())[i] = static_cast<float>(draw(stream));
      }
    }
  });
  counter_ += count;
  return made.dtype() == dtype ? made : made.copy(dtype, Device::cpu);
}

Tensor Random::uniform(const Shape& shape, double low, double high, DType dtype) {
  return fill(shape, dtype, [=](Random& stream) { return low + (high - low) * stream.uniform(); });
}

Tensor Random::normal(const Shape& shape, double deviation, DType dtype) {
  return fill(shape, dtype, [=](Random& stream) { return deviation * stream.normal(); });
}

}  // namespace tacet
