// The twin must catch the mistakes that it exists to catch, or the kernels' tests on it prove nothing.
#define TACET_GPU twin
#define TACET_HARDWARE_TWIN "tests/twin/hardware.h"

#include <catch2/catch.hpp>
#include <utility>

#include "kernels/cuda/divisor.h"
#include "kernels/cuda/warp.h"
#include "tests/twin/gpu.h"

namespace tacet::kernels::twin {
namespace {

template <class Body>
struct TestKernel {
  static constexpr int threads = 64, resident_blocks = 1;
  Body body;
  void operator()() const { body(static_cast<float*>(shared_memory()), thread_index()); }
};

template <class Body>
void run_on_twin(Body body) {
  launch<64 * sizeof(float)>(TestKernel<Body>{body}, 4);
}

TEST_CASE("The twin exposes a missing barrier", "[twin]") {
  const auto wrong_reads = [](int distance, void (*barrier)()) {
    int wrong = 0;
    run_on_twin([&](float* shared, int thread) {
      shared[thread] = 1;
      barrier();
      wrong += shared[thread ^ distance] == 1 ? 0 : 1;
    });
    return wrong;
  };
  CHECK(wrong_reads(1, [] {}) > 0);
  CHECK(wrong_reads(1, sync_warp) == 0);
  CHECK(wrong_reads(32, sync_warp) > 0);
  CHECK(wrong_reads(32, sync_block) == 0);
}

TEST_CASE("On the twin a copy lands only at its wait", "[twin]") {
  const float source = 7;
  bool early = false, late = true;
  run_on_twin([&](float* shared, int thread) {
    shared[thread] = 0;
    copy_async<4>(&shared[thread], &source, true);
    sync_block();
    early = early || !std::isnan(shared[thread]);
    wait_for_copies();
    late = late && shared[thread] == source;
  });
  CHECK_FALSE(early);
  CHECK(late);
}

TEST_CASE("The twin faults where hardware would, and then works again", "[twin]") {
  using Catch::Matchers::Contains;
  const float source = 7;
  CHECK_THROWS_WITH(run_on_twin([](float*, int thread) {
                      if (thread > 0) {
                        sync_block();
                      }
                    }),
                    Contains("barrier"));
  CHECK_THROWS_WITH(run_on_twin([](float*, int thread) {
                      if (thread > 0) {
                        sync_warp();
                      } else {
                        ballot(true);
                      }
                    }),
                    Contains("different instructions"));
  CHECK_THROWS_WITH(run_on_twin([](float* shared, int) { load_aligned<Bundle<float, 4>>(shared + 1); }),
                    Contains("misaligned"));
  CHECK_THROWS_WITH(run_on_twin([&](float* shared, int) { copy_async<4>(shared + 64, &source, true); }),
                    Contains("shared memory"));
  CHECK_NOTHROW(run_on_twin([](float*, int) { sync_block(); }));
}

TEST_CASE("The twin notices a write past a buffer", "[twin]") {
  Backend& backend = testing::twin_backend();
  auto* bytes = static_cast<char*>(backend.allocate(10));
  const char guard = std::exchange(bytes[10], 0);
  CHECK_THROWS_AS(backend.synchronize(), std::logic_error);
  bytes[10] = guard;
  CHECK_NOTHROW(backend.release(bytes));
}

TEST_CASE("Division by multiplication is exact below 2^31", "[twin]") {
  const unsigned top = 0x7FFFFFFF;
  for (const unsigned by : {1U, 2U, 3U, 7U, 12U, 641U, 65537U, (1U << 30) + 1, top}) {
    for (const unsigned x : {0U, by - 1, by, top / by * by - 1, top / by * by, top}) {
      unsigned rest = x;
      CHECK(Divisor(by).take_from(rest) == x % by);
      CHECK(rest == x / by);
    }
  }
}

}  // namespace
}  // namespace tacet::kernels::twin
