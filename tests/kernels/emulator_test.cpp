// The emulator must catch the mistakes that it exists to catch, or the kernels' tests on it prove nothing.
#define TACET_GPU emulator
#define TACET_EMULATED_HARDWARE "tests/emulator/hardware.h"

#include <catch2/catch.hpp>
#include <utility>

#include "kernels/cuda/divisor.h"
#include "kernels/cuda/warp.h"
#include "tests/emulator/gpu.h"

namespace tacet::kernels::emulator {
namespace {

template <class Body>
struct TestKernel {
  static constexpr int threads = 64, resident_blocks = 1;
  Body body;
  void operator()() const { body(static_cast<float*>(shared_memory()), thread_index()); }
};

template <class Body>
void run_on_emulator(Body body) {
  launch<64 * sizeof(float)>(nullptr, TestKernel<Body>{body}, 4);
}

TEST_CASE("The emulator exposes a missing barrier", "[emulator]") {
  const auto wrong_reads = [](int distance, void (*barrier)()) {
    int wrong = 0;
    run_on_emulator([&](float* shared, int thread) {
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

TEST_CASE("On the emulator a copy lands only at its wait", "[emulator]") {
  const float source = 7;
  bool early = false, late = true;
  run_on_emulator([&](float* shared, int thread) {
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

TEST_CASE("The emulator faults where hardware would, and then works again", "[emulator]") {
  using Catch::Matchers::Contains;
  const float source = 7;
  CHECK_THROWS_WITH(run_on_emulator([](float*, int thread) {
                      if (thread > 0) {
                        sync_block();
                      }
                    }),
                    Contains("barrier"));
  CHECK_THROWS_WITH(run_on_emulator([](float*, int thread) {
                      if (thread > 0) {
                        sync_warp();
                      } else {
                        ballot(true);
                      }
                    }),
                    Contains("different instructions"));
  CHECK_THROWS_WITH(run_on_emulator([](float* shared, int) { load_aligned<Bundle<float, 4>>(shared + 1); }),
                    Contains("misaligned"));
  CHECK_THROWS_WITH(run_on_emulator([&](float* shared, int) { copy_async<4>(shared + 64, &source, true); }),
                    Contains("shared memory"));
  CHECK_NOTHROW(run_on_emulator([](float*, int) { sync_block(); }));
}

TEST_CASE("The emulator notices a write past a buffer", "[emulator]") {
  Backend& backend = testing::emulator_backend();
  auto* bytes = static_cast<char*>(backend.allocate(10));
  const char guard = std::exchange(bytes[10], 0);
  CHECK_THROWS_AS(backend.synchronize(), std::logic_error);
  bytes[10] = guard;
  CHECK_NOTHROW(backend.release(bytes));
}

TEST_CASE("Division by multiplication is exact below 2^31", "[emulator]") {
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
}  // namespace tacet::kernels::emulator
