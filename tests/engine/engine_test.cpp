// Tensors, the allocator, the tape, the gradient check and random numbers.
#include <algorithm>
#include <catch2/catch.hpp>
#include <numeric>
#include <set>

#include "engine/device.h"
#include "engine/error.h"
#include "engine/gradient_check.h"
#include "engine/graph.h"
#include "engine/random.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"
#include "tests/emulator/gpu.h"

namespace tacet::testing {
namespace {

using Doubles = std::vector<double>;

std::size_t bytes_held() { return memory_use(Device::cpu).now; }

Tensor counted(const Shape& shape, DType dtype = DType::f32, Device device = Device::cpu) {
  return reshape(Tensor::arange(0, shape.count(), dtype, device), shape);
}

}  // namespace

TEST_CASE("views share memory, and copies do not", "[tensor]") {
  const Tensor x = counted({2, 3}), column = x.strided({2}, {3}, 1), apart = x.copy();
  column.fill(9);
  CHECK(x.values() == Doubles{0, 9, 2, 3, 9, 5});
  CHECK(apart.values() == Doubles{0, 1, 2, 3, 4, 5});
  CHECK((x.is_contiguous() && !column.is_contiguous()));
  CHECK(apart.strided({3}, {-2}, 5).values() == Doubles{5, 3, 1});
  x.assign(Tensor::from<std::int64_t>({7, 8}, {2, 1}));
  CHECK(x.values() == Doubles{7, 7, 7, 8, 8, 8});
}

TEST_CASE("values survive every type and both devices", "[tensor]") {
  use_test_gpu();
  const Tensor x = transpose(counted({5, 7}));
  for (const DType dtype : {DType::f32, DType::bf16, DType::i32, DType::i64, DType::u8}) {
    INFO(to_string(dtype));
    CHECK(x.copy(dtype, Device::cpu).values() == x.values());
    CHECK(transpose(transpose(x).copy(dtype, Device::cuda)).copy(DType::f64, Device::cpu).values() ==
          x.values());
  }
  const std::vector<std::int64_t> large{(std::int64_t{1} << 60) + 1};  // no double holds it
  CHECK(Tensor::from(large, {1}).copy().values<std::int64_t>() == large);
}

TEST_CASE("bf16 rounds to the nearest, and ties to even", "[tensor]") {
  const Tensor x =
      Tensor::from<float>({257, 259, 257.5, -257.5, HUGE_VALF, NAN}, {6}).copy(DType::bf16, Device::cpu);
  CHECK(slice(x, 0, 0, 5).values() == Doubles{256, 260, 258, -258, HUGE_VAL});
  CHECK(std::isnan(x.values()[5]));
}

TEST_CASE("impossible tensors are refused", "[tensor]") {
  using Catch::Contains;
  const Index huge = Index{1} << 40;
  CHECK(Shape{huge, 3}.count() == 3 * huge);
  CHECK_THROWS_WITH(Tensor::empty({huge, 3}), Contains("out of memory"));
  CHECK_THROWS_AS(Tensor::empty({huge, huge}), Error);
  CHECK_THROWS_AS(Tensor::empty({2, -1}), Error);
  CHECK_THROWS_AS(Tensor::empty({1, 1, 1, 1, 1, 1, 1}), Error);
  CHECK_THROWS_WITH(Tensor::empty({1}, DType::f64, Device::cuda), Contains("CPU only"));
  CHECK_THROWS_WITH(Tensor::from<float>({1, 2}, {3}), Contains("2 values do not fill shape [3]"));
  CHECK_THROWS_WITH(counted({6}).strided({2}, {3}, 3), Contains("outside"));
  CHECK_THROWS_WITH(counted({6}).strided({2}, {-1}), Contains("outside"));
  CHECK_THROWS_WITH(counted({6}).item(), Contains("not one number"));
  CHECK_THROWS_AS(counted({6}).assign(counted({4})), Error);
  CHECK_THROWS_AS(Tensor().values(), Error);
}

TEST_CASE("the allocator reuses freed blocks and keeps count", "[allocator]") {
  const std::size_t before = bytes_held();
  reset_peak_memory(Device::cpu);
  const void* first = Tensor::empty({1 << 18}).data();
  CHECK(bytes_held() == before);
  CHECK(memory_use(Device::cpu).peak == before + (1 << 20));

  const Tensor view = slice(Tensor::empty({(1 << 18) - 5}), 0, 0, 1);  // a view keeps its block alive
  CHECK(view.data() == first);
  CHECK(Tensor::empty({1 << 18}).data() != first);
  CHECK(reinterpret_cast<std::uintptr_t>(Tensor::empty({3}).data()) % 256 == 0);
}

TEST_CASE("a graph does its work once a call, and leaves later tensors alone", "[allocator][gpu]") {
  use_test_gpu();
  for (const Device device : {Device::cpu, Device::cuda}) {
    const Tensor total = Tensor::zeros({4}, DType::f32, device);
    internal::Graph graph(device, [&] { total.assign(2 * total + 1); });
    graph();
    graph();
    const Tensor later = Tensor::full({4}, -1, DType::f32, device);
    graph();
    graph();
    CHECK(total.values() == Doubles(4, 15));
    CHECK(later.values() == Doubles(4, -1));
  }
}

TEST_CASE("gradients add up over shared inputs and over calls", "[tape]") {
  const Tensor x = variable(Tensor::full({2}, 3)), other = variable(Tensor::full({2}, 1));
  const auto loss = [&] {
    const Tensor shared = x * x, both = x + other;  // an addition hands one gradient to two inputs
    return sum(shared * x + shared + both + x);
  };
  backward(loss());
  CHECK(gradient(x).values() == Doubles(2, 27 + 6 + 2));
  CHECK(gradient(other).values() == Doubles(2, 1));
  backward(loss());
  CHECK(gradient(x).values() == Doubles(2, 70));
  clear_gradient(x);
  CHECK(!gradient(x));
}

TEST_CASE("a gradient's home is filled in place, however many ops share the input", "[tape]") {
  const Tensor x = variable(Tensor::zeros({2})), home = Tensor::zeros({2});
  internal::set_home(x, [&] { return home; });
  const auto with_slope = [&](double slope) {
    return record(detach(x), {x}, [&, slope](const Tensor&) {
      const Tensor dx = internal::gradient_like(x);
      dx.fill(slope);
      return Gradients{dx};
    });
  };
  const Tensor first = with_slope(1), second = with_slope(10), last = 100 * x;
  backward(sum(first + second + last));
  CHECK(gradient(x).data() == home.data());
  CHECK(home.values() == Doubles(2, 111));
}

TEST_CASE("saved values are freed as backward passes them", "[tape]") {
  const Tensor x = variable(Tensor::zeros({1 << 16}));
  const std::size_t before = bytes_held(), each = sizeof(float) << 16;
  std::size_t held_at_the_end = 0;
  Tensor y =
      record(detach(x), {x}, [&](const Tensor&) { return held_at_the_end = bytes_held(), Gradients(1); });
  for (int i = 0; i < 20; ++i) y = tanh(y);
  y = sum(y);
  CHECK(bytes_held() >= before + 20 * each);
  backward(y);
  CHECK(held_at_the_end < before + 2 * each);
  CHECK_THROWS_WITH(backward(y), Catch::Contains("used up"));
}

TEST_CASE("a long chain overflows no stack, whether it is used or dropped", "[tape]") {
  const Tensor x = variable(Tensor::full({}, 1));
  for (const bool used : {true, false}) {
    Tensor y = x;
    for (int i = 0; i < 100000; ++i) y = record(y, {y}, [y](const Tensor& dy) { return Gradients{dy}; });
    if (used) backward(y);
  }
  CHECK(gradient(x).item() == 1);
}

TEST_CASE("recording can be turned off", "[tape]") {
  const Tensor x = variable(Tensor::full({2}, 3));
  {
    const NoRecording outer;
    { const NoRecording inner; }
    CHECK(!is_tracked(x * x));
    CHECK_THROWS_WITH(backward(sum(x * x)), Catch::Contains("recording was off"));
  }
  backward(sum(x * detach(x)));
  CHECK(gradient(x).values() == Doubles(2, 3));
  CHECK_THROWS_WITH(backward(x * x), Catch::Contains("needs an upstream gradient"));
  CHECK_THROWS_WITH(backward(x * x, Tensor::zeros({3})), Catch::Contains("shape [3]"));
  CHECK_THROWS_AS(variable(Tensor::zeros({1}, DType::i32)), Error);
}

TEST_CASE("the gradient check catches a wrong, a missing and a NaN gradient", "[tape]") {
  const Tensor x = variable(Random(0).normal({50}, 1, DType::f64));
  const Doubles start = x.values();
  const auto error_with_slope = [&](const std::function<Tensor(const Tensor&)>& slope) {
    return gradient_error(
        [&] { return record(2 * detach(x), {x}, [&](const Tensor& dy) { return Gradients{slope(dy)}; }); },
        {x});
  };
  CHECK(error_with_slope([](const Tensor& dy) { return 2 * dy; }) < 1e-8);
  CHECK(error_with_slope([](const Tensor& dy) { return 2.002 * dy; }) > 1e-4);
  CHECK(error_with_slope([](const Tensor&) { return Tensor(); }) > 0.5);
  CHECK(error_with_slope([](const Tensor& dy) { return dy * NAN; }) == HUGE_VAL);
  CHECK(x.values() == start);
}

TEST_CASE("random numbers depend only on the seed and the stream", "[random]") {
  const std::shared_ptr<void> restore(nullptr, [](void*) { set_threads(0); });
  Random one_by_one = Random(1).fork("a"), at_once = one_by_one;
  Doubles draws(30000);
  for (double& draw : draws) draw = one_by_one.normal();
  set_threads(3);
  CHECK(at_once.normal({30000}, 1, DType::f64).values() == draws);
  CHECK(at_once.word() == one_by_one.word());

  std::set<std::uint64_t> firsts;
  for (Random stream : {Random(1), Random(2), Random(1).fork(0), Random(1).fork(1), Random(2).fork(0),
                        Random(1).fork("ab"), Random(1).fork("ba")})
    CHECK(firsts.insert(stream.word()).second);
}

TEST_CASE("random numbers have their distribution", "[random]") {
  Random random(0);
  const Tensor normal = random.normal({50000}, 2), uniform = random.uniform({50000}, 1, 3);
  CHECK(mean(normal).item() == Approx(0).margin(0.04));
  CHECK(mean(square(normal)).item() == Approx(4).margin(0.1));
  CHECK(mean(abs(normal) > 3.92).item() == Approx(0.05).margin(0.004));
  CHECK(mean(slice(normal, 0, 0, 49999) * slice(normal, 0, 1, 49999)).item() == Approx(0).margin(0.08));
  CHECK(mean(uniform < 1.5).item() == Approx(0.25).margin(0.008));
  CHECK(amax(abs(uniform - 2), 0).item() <= 1);

  std::vector<Index> order = random.permutation(100), sorted(100);
  std::iota(sorted.begin(), sorted.end(), 0);
  CHECK(order != sorted);
  std::sort(order.begin(), order.end());
  CHECK(order == sorted);
}

}  // namespace tacet::testing
