// The CPU's own product loop against BLAS in f64, and how its work is cut among threads.
#include <catch2/catch.hpp>

#include "engine/context.h"
#include "engine/device.h"
#include "engine/random.h"
#include "kernels/cpu/threads.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::testing::products {
namespace {

Tensor drawn(const Shape& shape, bool transposed = false) {
  const Tensor x = cast(Random(shape.count()).normal(shape), DType::f32);
  return transposed ? transpose(transpose(x).copy()) : x;
}

double error_of(const Tensor& product, const Tensor& a, const Tensor& b) {
  const Tensor exact = matmul(cast(a, DType::f64), b);
  return amax(reshape(abs(cast(product, DType::f64) - exact), {-1}), 0).item();
}

/// What `work` gives, which must be the same on any number of threads.
Tensor on_few_and_many_threads(const std::function<Tensor()>& work) {
  internal::ExecutionContext context;
  const internal::UseContext using_it(context);
  set_threads(1);
  Tensor alone = work();
  for (const int threads : {2, 6, 7}) {
    set_threads(threads);
    CHECK(std::ranges::equal(work().values(), alone.values()));
  }
  return alone;
}

TEST_CASE("products are right at every edge of a block, however their factors lie", "[product]") {
  const auto [m, n, k] = GENERATE(std::array<Index, 3>{1, 37, 70}, std::array<Index, 3>{8, 1, 5},
                                  std::array<Index, 3>{59, 45, 3}, std::array<Index, 3>{203, 530, 301});
  const Tensor a = drawn({m, k}, GENERATE(false, true));
  const Tensor b = drawn({k, n}, GENERATE(false, true));
  CHECK(error_of(on_few_and_many_threads([&] { return matmul(a, b); }), a, b) < 2e-4);
}

/// In bf16, where a row of odd length leaves the next one off a pair's boundary.
Tensor drawn_in_bf16(const Shape& shape, bool transposed) {
  const Shape stored = transposed ? Shape{shape[1], shape[0]} : shape;
  const Index skipped = stored[0] % 3;
  const Tensor wider = cast(drawn(stored.with(1, stored[1] + skipped)), DType::bf16);
  const Tensor x = slice(wider, 1, skipped, stored[1]);
  return transposed ? transpose(x) : x;
}

TEST_CASE("a product of bf16 is summed in f32, and rounded once", "[product][bf16]") {
  const auto [m, n, k] = GENERATE(std::array<Index, 3>{1, 37, 70}, std::array<Index, 3>{8, 1, 5},
                                  std::array<Index, 3>{59, 45, 1}, std::array<Index, 3>{203, 530, 602},
                                  std::array<Index, 3>{42, 400, 2101});
  const Tensor a = drawn_in_bf16({m, k}, GENERATE(false, true));
  const Tensor b = drawn_in_bf16({k, n}, GENERATE(false, true));
  const DType result = GENERATE(DType::f32, DType::bf16);
  const bool accumulates = GENERATE(false, true);
  const Tensor start = cast(drawn(accumulates ? Shape{m, n} : Shape{n}), result);
  const Tensor c = accumulates ? start.copy() : Tensor::full({m, n}, NAN, result);
  internal::multiply_into(c, a, b, accumulates ? Tensor() : start, accumulates);
  const Tensor exact = matmul(cast(a, DType::f64), b) + start;
  const Tensor allowed = 1e-3 + (result == DType::bf16 ? 0x1p-8 : 0) * abs(exact);
  INFO(m << " × " << n << " × " << k);
  CHECK(sum(abs(cast(c, DType::f64) - exact) < allowed).item() == m * n);
}

TEST_CASE("a row kernel rounds to bf16 as a copy does", "[product][bf16]") {
  const Tensor special = Tensor::from<float>({256, 256, HUGE_VALF, NAN, 3e38F}, {5});
  const Tensor x = cast(concatenate({special, drawn({1000})}, 0), DType::bf16);
  const Tensor y =
      cast(concatenate({Tensor::from<float>({1, 3, 1, 1, 3e38F}, {5}), drawn({1000}) * 0.3}, 0), DType::bf16);
  const auto bits = [](const Tensor& rounded) {
    const auto* first = static_cast<const std::uint16_t*>(rounded.data());
    return std::vector<std::uint16_t>(first, first + rounded.count());
  };
  CHECK(bits(x + y) == bits(cast(cast(x, DType::f32) + y, DType::bf16)));
}

TEST_CASE("a large product is right, by our loop or by BLAS", "[product]") {
  const Tensor a = drawn({521, 515}, GENERATE(false, true));
  const Tensor b = drawn({515, 530});
  CHECK(error_of(matmul(a, b), a, b) < 3e-4);
}

TEST_CASE("a symmetric product gives both halves", "[product]") {
  const Index side = GENERATE(1, 7, 50, 333);
  const Tensor x = drawn({2, side, 300}, GENERATE(false, true));
  const Tensor gram = on_few_and_many_threads([&] { return internal::symmetric_product(x, transpose(x)); });
  CHECK(std::ranges::equal(gram.values(), transpose(gram).values()));
  CHECK(error_of(gram, x, transpose(x)) < 1e-3);
}

TEST_CASE("one row is multiplied by a weight's bf16 copy, and more rows by the weight", "[product]") {
  const Tensor weight = variable(drawn({403, 150}));
  const Tensor bias = drawn({403});
  const Tensor x = drawn({2, 150});
  const Tensor row = slice(x, 0, 0, 1);
  const Tensor narrow = weight.copy(DType::bf16, Device::cpu);
  const Tensor by_narrow = linear(row, narrow.copy(DType::f32, Device::cpu), bias);
  const Tensor by_weight = linear(x, weight, bias);

  internal::set_rounded_weight(weight, narrow);
  CHECK(on_few_and_many_threads([&] { return linear(row, weight, bias); }).values() == by_narrow.values());
  CHECK(linear(x, weight, bias).values() == by_weight.values());
}

TEST_CASE("threads grow with the square root of the work", "[product]") {
  kernels::ThreadPool pool;
  pool.set_threads(32);
  CHECK(pool.threads_for(10'000, 1000) == 1);
  CHECK(pool.threads_for(100'000, 1000) == 4);
  CHECK(pool.threads_for(10'000'000, 1000) == 32);
  CHECK(pool.threads_for(10'000'000, 3) == 3);
}

TEST_CASE("a weight's gradient is shared among threads in one parallel region, though it has few rows",
          "[product]") {
  internal::ExecutionContext context;
  const internal::UseContext using_it(context);
  const Tensor x = drawn({1000, 384});
  static int regions = 0;
  set_threads(32);
  context.pool().use_team([](void (*member)(void*), void* work, unsigned, unsigned) {
    ++regions;
    member(work);
  });
  matmul(transpose(x), x);
  CHECK(regions == 1);
}

}  // namespace
}  // namespace tacet::testing::products
