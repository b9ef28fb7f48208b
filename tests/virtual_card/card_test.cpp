// The virtual card itself: that it computes what PTX says, and refuses what a real card's manuals forbid.
#include "tests/virtual_card/card.h"

#include <cuda_runtime_api.h>

#include <catch2/catch.hpp>
#include <cstring>
#include <utility>

#include "engine/context.h"
#include "engine/random.h"
#include "engine/tensor.h"
#include "kernels/cuda/entries.h"
#include "kernels/cuda/nvrtc.h"
#include "kernels/math/rows/norm.h"
#include "ops/attention/core/fused.h"
#include "tests/emulator/gpu.h"
#include "tests/support/device_arrays.h"

namespace tacet::virtual_card {
namespace {

using Catch::Contains;

cudaStream_t stream() {
  static cudaStream_t made = nullptr;
  if (made == nullptr) REQUIRE(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking) == cudaSuccess);
  return made;
}

/// Runs `body` in one block. Each thread finds its number in %r0 and the address of its own result in %rd0.
std::vector<std::uint32_t> run_ptx(const std::string& body, unsigned threads = 32) {
  GlobalMemory memory;
  const Module module(
      "\n.extern .shared .align 16 .b8 shared[];\n"
      ".func (.param .b32 result) twice(.param .b32 x)\n"
      "{ .reg .b32 %r<1>; ld.param.b32 %r0, [x]; add.s32 %r0, %r0, %r0; st.param.b32 [result+0], %r0; ret; "
      "}\n"
      ".visible .entry test(.param .u64 out)\n"
      "{ .reg .b32 %r<9>; .reg .b64 %rd<9>; .reg .pred %p<9>;"
      "  mov.u32 %r0, %tid.x; ld.param.u64 %rd0, [out]; mad.wide.u32 %rd0, %r0, 4, %rd0;" +
          body + " st.global.u32 [%rd0], %r1; ret; }\n",
      memory);
  std::vector<std::uint32_t> results(threads);
  const std::size_t bytes = threads * sizeof(std::uint32_t);
  const Address out = memory.allocate(bytes);
  const auto parameters = std::bit_cast<std::array<std::byte, sizeof out>>(out);
  run_grid(module.decode("test"), {1, threads, 64, {parameters.begin(), parameters.end()}}, memory);
  std::memcpy(results.data(), memory.touch(out, bytes, Access::read), bytes);
  return results;
}

TEST_CASE("Lanes that loop for different lengths meet again at a shuffle", "[virtual_card]") {
  const std::vector<std::uint32_t> found = run_ptx(
      "mov.u32 %r1, 0; mov.u32 %r2, %r0;"
      "$again: add.s32 %r1, %r1, %r2; sub.s32 %r2, %r2, 1; setp.gt.s32 %p0, %r2, 0; @%p0 bra $again;"
      "shfl.sync.bfly.b32 %r1|%p1, %r1, 1, 31, -1;");
  for (std::uint32_t lane = 0; lane < 32; ++lane) CHECK(found[lane ^ 1] == lane * (lane + 1) / 2);
}

TEST_CASE("Instructions give the manual's results at their edges", "[virtual_card]") {
  const std::pair<const char*, std::uint32_t> cases[] = {
      {"shr.s32 %r1, -8, 40;", 0xFFFFFFFF},
      {"shr.u32 %r1, -8, 40;", 0},
      {"mul.hi.s32 %r1, -2, 3;", 0xFFFFFFFF},
      {"mul.hi.u32 %r1, -2, 3;", 2},
      {"add.cc.u32 %r2, -1, 1; addc.u32 %r1, 5, 0;", 6},
      {"sub.cc.u32 %r2, 0, 1; subc.u32 %r1, 5, 0;", 4},
      {"cvt.rzi.s32.f32 %r1, 0f7F000000;", 0x7FFFFFFF},
      {"cvt.rni.s32.f32 %r1, 0f40200000;", 2},                  // 2.5
      {"cvt.sat.f32.f32 %r1, 0f7FC00000;", 0},                  // NaN
      {"max.f32 %r1, 0f7FC00000, 0f3F800000;", 0x3F800000},     // NaN and 1
      {"add.rz.f32 %r1, 0f3F800000, 0f33C00000;", 0x3F800000},  // 1 and three quarters of its last place
      {"add.rn.f32 %r1, 0f3F800000, 0f33C00000;", 0x3F800001},
      {"cvt.rn.bf16x2.f32 %r1, 0f3F808000, 0f3F818000;", 0x3F803F82},  // ties go to even
      {"cvt.rn.f16.f32 %r1, 0f3F803000;", 0x3C02},                     // likewise
      {"cvt.rn.f16.f32 %r1, 0fB3C00000;", 0x8002},                     // −1.5 of the least subnormal
      {"cvt.rn.f16.f32 %r1, 0f477FF000;", 0x7C00},                     // 65,520 is infinite
      {"cvt.f32.f16 %r1, 0x8001;", 0xB3800000},
      {"cvt.f32.f16 %r1, 0x7BFF;", 0x477FE000},
      {"prmt.b32 %r1, 0x33221100, 0x77665544, 0x7610;", 0x77661100},
      {"{ .param .b32 a; .param .b32 b; st.param.b32 [a+0], 21; call.uni (b), twice, (a); ld.param.b32 %r1, "
       "[b+0]; }",
       42}};
  for (const auto& [body, expected] : cases) {
    INFO(body);
    CHECK(run_ptx(body)[0] == expected);
  }
}

TEST_CASE("What the card does not know, or a real one leaves undefined, fails loudly", "[virtual_card]") {
  const std::pair<const char*, const char*> cases[] = {
      {"atom.global.add.u32 %r1, [%rd0], 1;", "unknown instruction `atom.global.add.u32"},
      {"add.sat.s32 %r1, 1, 1;", "unknown instruction"},
      {"setp.lt.s32 %p0|%p1, 1, 1;", "unknown instruction"},
      {"mov.u32 %r1, %tid.y;", "unknown operand"},
      {"ld.global.u32 %r1, [%rd0+4];", "outside every allocation"},
      {"ld.global.u32 %r1, [%rd0+2];", "misaligned"},
      {"ld.shared.u32 %r1, [shared+64];", "outside the 64 bytes of shared memory"},
      {"setp.eq.u32 %p0, %r0, 3; @%p0 bra $late; bar.sync 0; $late: bar.sync 0;", "deadlock"},
      {"setp.lt.u32 %p0, %r0, 32; @%p0 bra $skip; bar.sync 0; $skip:", "the same barrier"},
      {"shfl.sync.bfly.b32 %r1, %r0, 1, 31, 1;", "not in its own mask"}};
  for (const auto& [body, complaint] : cases) {
    INFO(body);
    CHECK_THROWS_WITH(run_ptx(body, 64), Contains(complaint));
  }
}

TEST_CASE("A T4 lacks cp.async and every instruction of bf16", "[virtual_card]") {
  for (const char* instruction : {"cp.async.wait_all", "cvt.rn.bf16.f32 %rs1, %f1",
                                  "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"}) {
    CHECK(t4.lacks(instruction));
    CHECK(!geforce.lacks(instruction));
  }
  CHECK(!t4.lacks("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"));
}

TEST_CASE("NVRTC gives machine code for a card that it knows, and PTX for a later one", "[virtual_card]") {
  const int capability = card().model.capability;
  const std::string source = kernels::cuda::source_of_rule({.width = 16, .in_f16 = true});
  unsetenv("CUDA_FORCE_PTX_JIT");
  const std::string code = kernels::cuda::compile_for_card(source, capability);
  const std::string from_cache = kernels::cuda::compile_for_card(source, capability);
  const std::string for_later_card = kernels::cuda::compile_for_card(source, 990);
  setenv("CUDA_FORCE_PTX_JIT", "1", 1);
  CHECK(code.starts_with("\177ELF"));
  CHECK(code.find("rule_kernel_3") != code.npos);
  CHECK((from_cache == code));
  CHECK_THAT(for_later_card, Contains(".target sm_80"));
}

/// Calls attention with its products in f16, on a card with these faults. The card's name tells the verdicts
/// of such cards apart.
void attend_in_f16(const std::string& faults, Index width) {
  const std::shared_ptr<void> restore(nullptr, [](void*) { card().faults = Faults(); });
  card().faults = Faults(faults);
  internal::ExecutionContext context;  // in the usual one, `use_test_gpu` has turned the check off
  const internal::UseContext using_it(context);
  internal::f16_failure().clear();
  const Tensor x = Random(0).normal({1, 2, 9, width}, 1, DType::f32).copy(DType::f32, Device::cuda);
  attend(Variant("sm"), {.q = x, .k = x, .v = x}, {.f16_products = true});
}

TEST_CASE("The first-use check covers products in f16, which give way to f32 if they do not load",
          "[virtual_card]") {
  attend_in_f16("", 16);
  CHECK(internal::f16_failure().empty());
  CHECK_THROWS_WITH(attend_in_f16("wrong=rule_kernel_3", 14),
                    Contains("attention sm at width 14 in f16 differ"));
  attend_in_f16("cuModuleLoadData=222", 12);
  CHECK_THAT(internal::f16_failure(), Contains("error 222"));
}

TEST_CASE("A capture refuses an allocation and every wait", "[virtual_card]") {
  void* block = nullptr;
  REQUIRE(cudaMalloc(&block, 4) == cudaSuccess);
  void* another = nullptr;
  int number = 0;
  const std::function<cudaError_t()> forbidden[] = {
      [&] { return cudaMalloc(&another, 4); }, [&] { return cudaMallocHost(&another, 4); },
      [&] { return cudaFree(block); }, [&] { return cudaStreamSynchronize(stream()); },
      [&] { return cudaMemcpyAsync(&number, block, 4, cudaMemcpyDeviceToHost, stream()); }};
  for (const auto& attempt : forbidden) {
    REQUIRE(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal) == cudaSuccess);
    CHECK(attempt() == cudaErrorStreamCaptureUnsupported);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(stream(), &graph) == cudaErrorStreamCaptureInvalidated);
  }
  CHECK(cudaFree(block) == cudaSuccess);
}

TEST_CASE("A context works on the host program's stream", "[virtual_card]") {
  internal::ExecutionContext context(stream());
  const internal::UseContext using_it(context);
  const Tensor x = Tensor::full({4}, 1, DType::f32, Device::cuda);
  REQUIRE(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal) == cudaSuccess);
  x.fill(2);
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamEndCapture(stream(), &graph) == cudaSuccess);
  CHECK(x.values()[3] == 1);
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0) == cudaSuccess);
  REQUIRE(cudaGraphLaunch(executable, stream()) == cudaSuccess);
  CHECK(x.values()[3] == 2);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}

TEST_CASE("A launch past a limit is refused", "[virtual_card]") {
  const auto is_wanted = [](const auto& entry) { return entry.second.name == "RowLaunch<Drop, float>"; };
  const void* stub = std::ranges::find_if(card().kernels, is_wanted)->first;
  CHECK(cudaLaunchKernel(stub, 1, 32, nullptr, (48 << 10) + 1, stream()) == cudaErrorInvalidValue);
  CHECK(cudaLaunchKernel(stub, 1, 1024, nullptr, 0, stream()) == cudaErrorInvalidConfiguration);
  CHECK(cudaLaunchKernel(stub, 1U << 31, 32, nullptr, 0, stream()) == cudaErrorInvalidConfiguration);
  CHECK(cudaFuncSetAttribute(stub, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             card().model.most_shared_bytes + 1) == cudaErrorInvalidValue);
}

TEST_CASE("A host pointer in a kernel is a fault that shows at the next wait, and stays", "[virtual_card]") {
  {
    testing::devices::Bench bench(testing::use_test_gpu(), DType::f32);
    float on_host[4] = {};
    bench.run(kernels::Drop{{on_host}, bench.blank(DType::f32, {1, 1, 1, 4}), {}, 4}, {});
    CHECK_THROWS_WITH(bench.backend.synchronize(), Contains("error 700"));
    CHECK_THROWS_WITH(bench.backend.allocate(4), Contains("error 700"));
    card().fatal_error = cudaSuccess;  // which on a real card takes a new process
  }
  CHECK(cudaStreamSynchronize(stream()) == cudaSuccess);
}

}  // namespace
}  // namespace tacet::virtual_card
