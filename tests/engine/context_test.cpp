// Tacet inside a host program: contexts, the host's own memory, and the settings that must stay the host's.
#include "engine/context.h"

#include <cblas.h>
#include <omp.h>
#include <sched.h>

#include <catch2/catch.hpp>
#include <cstdlib>
#include <limits>
#include <thread>

#include "engine/error.h"
#include "kernels/cpu/system.h"
#include "kernels/cpu/threads.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing::hosted {
namespace {

double large_product() {
  const Tensor ones = Tensor::full({600, 600}, 1);
  return mean(matmul(ones, ones)).item();
}

TEST_CASE("a container's quota is read in both versions of control groups", "[context]") {
  const TempFolder groups;
  CHECK_FALSE(kernels::cores_in_quota(groups.path()));
  groups.write("cpu/cpu.cfs_period_us", "100000\n");
  groups.write("cpu/cpu.cfs_quota_us", "-1\n");
  CHECK_FALSE(kernels::cores_in_quota(groups.path()));
  groups.write("cpu.max", "max 100000\n");
  CHECK_FALSE(kernels::cores_in_quota(groups.path()));
  groups.write("cpu/cpu.cfs_quota_us", "50000\n");
  CHECK(kernels::cores_in_quota(groups.path()) == 1);
  groups.write("cpu.max", "250000 100000\n");
  CHECK(kernels::cores_in_quota(groups.path()) == 3);
}

TEST_CASE("a context has its own threads and memory, and its tensors outlive it", "[context]") {
  const int usual_threads = threads();
  const std::size_t usual_bytes = memory_use(Device::cpu).now;
  Tensor kept;
  {
    internal::ExecutionContext context;
    const internal::UseContext using_it(context);
    set_threads(usual_threads + 2);
    kept = Tensor::full({1024}, 3);
    CHECK(memory_use(Device::cpu).now == 4096);
    CHECK(large_product() == 600);
  }
  CHECK(threads() == usual_threads);
  CHECK(memory_use(Device::cpu).now == usual_bytes);
  CHECK(sum(kept).item() == 3072);
}

TEST_CASE("the library leaves the host's threads, affinity and denormals as they were", "[context]") {
  const auto settings = [] {
    cpu_set_t cores;
    REQUIRE(sched_getaffinity(0, sizeof cores, &cores) == 0);
    const volatile float denormal = std::numeric_limits<float>::denorm_min();
    return std::vector{openblas_get_num_threads(), omp_get_max_threads(), CPU_COUNT(&cores),
                       denormal * 2 > 0 ? 1 : 0};
  };
  const int blas_threads = openblas_get_num_threads();
  openblas_set_num_threads(3);
  const std::vector<int> before = settings();
  internal::ExecutionContext context;
  const internal::UseContext using_it(context);
  set_threads(2);
  CHECK(large_product() == 600);
  CHECK(settings() == before);
  openblas_set_num_threads(blas_threads);
}

TEST_CASE("a context can take its memory from the host", "[context]") {
  int lent = 0;
  internal::ExecutionContext context;
  const internal::UseContext using_it(context);
  context.allocator(Device::cpu).borrow_from([&lent](std::size_t bytes) {
    ++lent;
    return std::shared_ptr<void>(std::aligned_alloc(256, (bytes + 255) / 256 * 256), [&lent](void* block) {
      --lent;
      std::free(block);
    });
  });
  {
    const Tensor empty = Tensor::empty({0});
    CHECK(empty);
    CHECK(large_product() == 600);
    CHECK(lent == 1);
  }
  CHECK(lent == 0);
  CHECK(memory_use(Device::cpu).peak == 0);
}

TEST_CASE("the pool can work on the host's team, however many threads that gives", "[context]") {
  static int members = 0;
  static unsigned asked_for = 0;
  members = GENERATE(1, 4);
  kernels::ThreadPool pool;
  pool.set_threads(4);
  pool.use_team([](void (*member)(void*), void* context, unsigned threads, unsigned) {
    asked_for = threads;
    std::vector<std::jthread> team(members);
    for (std::jthread& thread : team) thread = std::jthread(member, context);
  });
  std::vector<int> visits(1000);
  pool.share_out(std::ssize(visits), 2,
                 [&](Index piece, int worker) { visits[piece] += worker < 2 ? 1 : 9; });
  CHECK(visits == std::vector<int>(1000, 1));
  CHECK(asked_for == 4);
}

TEST_CASE("a borrowed tensor reads and writes its owner's memory in place", "[context]") {
  auto owner = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3, 4, 5, 6});
  const std::weak_ptr<void> watched = owner;
  {
    // The columns of a 2×3 matrix, last first.
    const Tensor columns = Tensor::borrow(owner->data() + 2, {3, 2}, {-1, 3}, DType::f32, Device::cpu, owner);
    CHECK(columns.values() == std::vector<double>{3, 6, 2, 5, 1, 4});
    columns.strided({2}, {3}).fill(0);
    CHECK(*owner == std::vector<float>{1, 2, 0, 4, 5, 0});
    CHECK_THROWS_WITH(columns.strided({2}, {4}), Catch::Contains("outside"));
    owner.reset();
    const Tensor x = variable(columns);
    backward(sum(square(x)));
    CHECK(gradient(x).values() == std::vector<double>{0, 0, 4, 10, 2, 8});
  }
  CHECK(watched.expired());
  CHECK_THROWS_AS(Tensor::borrow(nullptr, {1}, {1}, DType::f32), Error);
}

}  // namespace
}  // namespace tacet::testing::hosted
