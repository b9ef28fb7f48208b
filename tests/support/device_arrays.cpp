#include "tests/support/device_arrays.h"

#include <algorithm>
#include <catch2/catch.hpp>

#include "engine/context.h"
#include "kernels/math/rows/copy.h"
#include "tests/emulator/gpu.h"

namespace tacet::testing::devices {

Bench::~Bench() {
  for (void* block : blocks_) backend.release(block);
}

void* Bench::allocate(std::size_t bytes) {
  void* block = backend.allocate(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return blocks_.emplace_back(block);
}

Array Bench::make(DType type, Shape4 shape, const std::function<double(Index)>& value, bool dense) {
  const Index skew = is_float(type) && !dense ? skew_ : 0;
  Array array{type, shape, skew, shape.parts + skew, nullptr};
  std::vector<char> bytes(array.elements() * size_of(type), '\xFF');
  kernels::with_type(type, bytes.data(), [&](auto* elements) {
    using Element = std::remove_pointer_t<decltype(elements)>;
    using Via = std::conditional_t<std::is_same_v<Element, kernels::Bf16>, float, Element>;
    for (Index i = 0; i < shape.size(); ++i) elements[array.place(i)] = Element(static_cast<Via>(value(i)));
  });
  array.memory = allocate(bytes.size());
  backend.upload(array.memory, bytes.data(), bytes.size());
  return array;
}

Array Bench::random(DType type, Shape4 shape, double low, double high, bool dense) {
  const auto draw = [&, stream = draws_++](Index i) -> double {
    const double x =
        low + (high - low) * static_cast<double>(kernels::random_word(stream, i) >> 11) * 0x1p-53;
    return is_float(type) ? kernels::Bf16(static_cast<float>(x)) : std::floor(x);
  };
  return make(type, shape, draw, dense);
}

Array Bench::blank(DType type, Shape4 shape) {
  return make(type, shape, [&](Index) { return is_float(type) ? NAN : 99; });
}

Results Bench::results() {
  Results all;
  for (const auto& watched : watched_) {
    const Array& array = watched.second;
    std::vector<char> bytes(array.elements() * size_of(array.dtype));
    backend.download(bytes.data(), array.memory, bytes.size());
    Numbers& numbers = all[watched.first];
    kernels::with_type(array.dtype, bytes.data(), [&](auto* elements) {
      for (Index i = 0; i < array.shape.size(); ++i) {
        numbers.push_back(static_cast<double>(elements[array.place(i)]));
        std::fill_n(&bytes[array.place(i) * size_of(array.dtype)], size_of(array.dtype), '\xFF');
      }
    });
    INFO(watched.first << " was written between its rows");
    CHECK(std::all_of(bytes.begin(), bytes.end(), [](char byte) { return byte == '\xFF'; }));
  }
  return all;
}

void compare_devices(DType dtype, Index skew, double tolerance, const std::function<void(Bench&)>& work) {
  Bench gpu(use_test_gpu(), dtype, skew), cpu(internal::backend(Device::cpu), DType::f64, skew);
  work(gpu);
  work(cpu);
  const Results actual = gpu.results(), expected = cpu.results();
  for (const auto& result : expected) {
    const Numbers &wanted = result.second, &got = actual.at(result.first);
    double error = 0;
    double scale = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const double difference = std::abs(got[i] - wanted[i]);
      error = std::max(error, std::isnan(difference) ? HUGE_VAL : difference);
      scale = std::max(scale, std::abs(wanted[i]));
    }
    INFO(result.first << (dtype == DType::bf16 ? " in bf16" : " in f32") << " with skew " << skew);
    if (scale < 1e-5) scale = 1;  // f32 cannot tell it from zero, beside terms of the inputs' size
    CHECK(error / scale <= tolerance);
  }
}

}  // namespace tacet::testing::devices
