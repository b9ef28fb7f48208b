// The GPU's row kernels, scatter, products and graphs, against the CPU's in f64.
#include <array>
#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>

#include "kernels/cuda/column_major.h"
#include "kernels/math/row_kernels.h"
#include "tests/emulator/gpu.h"
#include "tests/support/device_arrays.h"

namespace tacet::testing::devices {
namespace {

namespace k = kernels;

constexpr k::DropoutMask quarter_dropped{1U << 30, 4.0 / 3, 7};

/// Widths for every size of team, around a pack, and in several parts; aligned and not.
void compare_widths(const std::function<void(Bench&, Index width)>& work) {
  for (const Index width : {1, 3, 4, 8, 14, 32, 64, 129, 1030, 2051}) {
    INFO("width " << width);
    for (const Index skew : {0, 1}) {
      compare_devices(DType::f32, skew, 2e-5, [&](Bench& bench) { work(bench, width); });
      compare_devices(DType::bf16, skew, 1e-2, [&](Bench& bench) { work(bench, width); });
    }
  }
}

/// The same for a kernel that has no bf16 form.
void compare_wide_widths(const std::function<void(Bench&, Index width)>& work) {
  for (const Index width : {1, 3, 4, 14, 64, 129, 1030}) {
    INFO("width " << width);
    for (const Index skew : {0, 1})
      compare_devices(DType::f32, skew, 2e-5, [&](Bench& bench) { work(bench, width); });
  }
}

TEST_CASE("Elementwise functions match the CPU", "[gpu][gpu_rows]") {
  compare_widths([](Bench& bench, Index width) {
    const Shape4 shape{2, 1, 3, width};
    const k::Operand x{bench.data(shape, 0.1, 2), 1}, y{bench.data({1, 1, 3, 2 * width}), 2}, z{{}, 0, 0.5};
    for (int formula = static_cast<int>(k::Op::negate); formula < static_cast<int>(k::Op::sum); ++formula) {
      if (formula == static_cast<int>(k::Op::power_by_log)) continue;  // it needs z = ln |x|
      const k::Rows out = bench.output("formula " + std::to_string(formula), shape);
      bench.run(k::Map{static_cast<k::Op>(formula), x, y, z, out, width},
                {2, 1, 3, k::ceil_div(width, k::part_width)});
    }
  });
}

TEST_CASE("Norms and dropout match the CPU", "[gpu][gpu_rows]") {
  compare_widths([](Bench& bench, Index width) {
    if (width == 1) return;  // nothing to normalise
    const Index rows = 37, groups = k::ceil_div(rows, 8);
    const Shape4 shape{1, 1, rows, width}, one_row{1, 1, 1, width}, partial{1, 1, groups, width};
    const k::WideRows gain = bench.wide_data(one_row);
    const k::WideRows sum = bench.wide_output("sum", shape);
    const k::WideRows stats = bench.wide_output("stats", {1, 1, rows, 2});
    const k::Rows dy = bench.data(shape);
    bench.run(k::Drop{dy, bench.output("dropped", shape), quarter_dropped, width}, {1, 1, rows});
    bench.run(k::AddNorm{bench.wide_data(shape), sum, gain, bench.wide_data(one_row), stats,
                         bench.data(shape), bench.output("y", shape), quarter_dropped, width, 1e-5},
              {1, 1, rows});
    bench.run(k::AddNormBackward{sum, gain, stats, bench.wide_data(shape), bench.wide_output("dx", shape), dy,
                                 bench.output("d_branch", shape), bench.wide_output("d_gain", partial),
                                 bench.wide_output("d_bias", partial), quarter_dropped, rows, 8, width},
              {1, 1, groups});
  });
}

TEST_CASE("Sums, peaks and tokens match the CPU", "[gpu][gpu_rows]") {
  compare_widths([](Bench& bench, Index width) {
    const Index pieces = k::ceil_div(width, 100);
    const Shape4 shape{2, 3, 5, width}, single{2, 3, 5, 1};
    const k::Rows x = bench.data(shape, -3, -1);
    bench.run(k::RowSum{x, bench.data(shape), bench.wide_output("sum", {2, 3, 5, pieces}), width, 100},
              {2, 3, 5, pieces});
    bench.run(k::RowMax{x, bench.wide_output("peak", single), bench.wide_output("place", single), width},
              single);
    bench.run(k::ColumnSum{x, bench.wide_output("columns", {2, 3, 1, width}), 5, width},
              {2, 3, 1, k::ceil_div(width, k::columns_per_sum)});
    bench.run(k::Lookup{bench.random(DType::i32, single, -1, 6), x, bench.output("found", shape), 5, width},
              single);
    const k::Rows logits = bench.watch("d_logits", bench.data(shape, -4, 4));
    bench.run(
        k::CrossEntropy{logits, logits, bench.random(DType::i32, single, -1, static_cast<double>(width)),
                        bench.wide_output("loss", single), bench.wide_data(single), width},
        single);
  });
}

TEST_CASE("Filters, rotations and XSA match the CPU", "[gpu][gpu_rows]") {
  compare_widths([](Bench& bench, Index half) {
    const Index width = 2 * half;
    const Shape4 shape{1, 2, 9, width}, single{1, 2, 9, 1};
    const k::Rows x = bench.data(shape), y = bench.data(shape, 0.5, 1);
    const k::WideRows taps = bench.wide_output("taps", {1, 1, 1, 7});
    const k::WideRows rotations = bench.wide_output("rotations", shape);
    const k::WideRows strength = bench.wide_data(single);
    bench.run(k::GaussianTaps{taps, 7, 2}, {});
    bench.run(k::Convolve{x, bench.output("filtered", shape), taps, 7, 9, width, 1}, single);
    bench.run(k::Convolve{x, bench.output("unfiltered", shape), taps, 7, 9, width, -1}, single);
    bench.run(k::TapGradients{x, y, {}, bench.wide_output("d_taps", single), 9, width}, single);
    bench.run(k::RotationTable{{}, {}, rotations, 1000, width, {9.2, 8, 0.01, 0.3}}, single);
    bench.run(k::Rotate{x, bench.output("turned", shape), rotations, width, -1}, single);
    bench.run(k::Correlate{x, y, bench.wide_output("product", shape), width}, single);
    bench.run(k::ExcludeSelf{x, y, bench.output("z", shape), strength, width}, single);
    bench.run(k::ExcludeSelfBackward{x, y, bench.data(shape), bench.output("dy", shape),
                                     bench.output("d_own", shape), strength,
                                     bench.wide_output("d_strength", single), width},
              single);
  });
}

TEST_CASE("A fused run of elementwise steps matches the CPU", "[gpu][gpu_rows]") {
  compare_wide_widths([](Bench& bench, Index width) {
    const Shape4 shape{2, 2, 11, width};
    // x · sigmoid(g), and where(x > 0.25, that, w), with one g for a whole row and one w for both sequences
    bench.run(k::FusedMap{.inputs = {{bench.wide_data(shape), 1},
                                     {bench.wide_data({2, 2, 11, 1}), 0},
                                     {bench.wide_data({1, 2, 11, width}), 1}},
                          .outputs = {{bench.wide_output("gated", shape), 4},
                                      {bench.wide_output("chosen", shape), 7}},
                          .steps = {{k::Op::input, 0},
                                    {k::Op::input, 1},
                                    {k::Op::input, 2},
                                    {k::Op::sigmoid, 1},
                                    {k::Op::multiply, 0, 3},
                                    {.op = k::Op::number, .number = 0.25},
                                    {k::Op::greater, 0, 5},
                                    {k::Op::where, 6, 4, 2}},
                          .output_count = 2,
                          .step_count = 8,
                          .length = 11,
                          .width = width},
              {2, 2, 2});  // a whole team of tokens, and part of one
  });
}

TEST_CASE("Filters with taps for each channel match the CPU, with and without documents", "[gpu][gpu_rows]") {
  const bool has_documents = GENERATE(false, true);
  compare_wide_widths([&](Bench& bench, Index width) {
    const Shape4 shape{2, 2, 9, width};
    const k::Grid tokens{2, 2, 9};
    const k::WideRows x = bench.wide_data(shape);
    const k::WideRows taps = bench.wide_data({1, 2, 4, width});
    const auto bound = [](Index i) { return std::array{0.0, 6.0, 9.0}[i / 2 / 6 + i % 2]; };
    const k::IntRows documents =
        has_documents ? k::IntRows(bench.make(DType::i32, {1, 1, 9, 2}, bound)) : k::IntRows{};
    for (const Index direction : {1, -1}) {
      const std::string way = direction > 0 ? " forward" : " backward";
      bench.run(k::FilterChannels{x, bench.wide_output("filtered" + way, shape), taps, documents, 4, 0, 9,
                                  width, direction},
                tokens);
      bench.run(
          k::FilterChannels{
              x, bench.wide_output("shifted" + way, shape), {}, documents, 1, 2, 9, width, direction},
          tokens);
    }
    bench.run(k::ChannelTapGradients{x, bench.wide_data(shape), documents,
                                     bench.wide_output("d_taps", {2, 2, 4, width}), 9, width},
              {2, 2, 4});
  });
}

TEST_CASE("The delta rule's three kernels match the CPU, and stay inside their rows", "[gpu][gpu_rows]") {
  const bool keys_are_wide = GENERATE(false, true);
  compare_wide_widths([&](Bench& bench, Index width) {
    const Index length = width < 64 ? k::delta_span + 2 : 2, spans = k::ceil_div(length, k::delta_span);
    const Index rows = keys_are_wide ? width : 4, columns = keys_are_wide ? 4 : width;
    const Shape4 keys{1, 2, length, rows}, values{1, 2, length, columns};
    const Shape4 state{1, 2, 1, rows * columns}, saved{1, 2, spans, rows * columns};
    const double small = 1 / std::sqrt(rows);
    const k::DeltaRule rule{.dtype = bench.dtype,
                            .batch = 1,
                            .heads = 2,
                            .length = length,
                            .key_width = rows,
                            .value_width = columns,
                            .q = bench.wide_data(keys),
                            .k = bench.wide_data(keys, -small, small),
                            .e = bench.wide_data(keys, -small, small),
                            .fade = bench.wide_data(keys, 0.8, 1),
                            .fade_step = 1,
                            .z = bench.wide_data(values),
                            .y = bench.wide_output("y", values),
                            .state = bench.watch("state", bench.wide_data(state)),
                            .u = bench.wide_output("u", values),
                            .saved = bench.wide_output("saved", saved)};
    const k::DeltaGradients d{.dy = bench.wide_data(values),
                              .dz = bench.wide_output("dz", values),
                              .dq = bench.wide_output("dq", keys),
                              .dk = bench.wide_output("dk", keys),
                              .de = bench.wide_output("de", keys),
                              .d_fade = bench.wide_output("d_fade", keys),
                              .d_state = bench.watch("d_state", bench.wide_data(state))};
    const k::WideRows d_saved = bench.wide_output("d_saved", saved);
    bench.run(k::DeltaScan{rule}, {1, 2});
    bench.run(k::DeltaScanBack{rule, d, d_saved}, {1, 2});
    bench.run(k::DeltaKeyGradients{rule, d, d_saved}, {1, 2, spans});
  });
}

TEST_CASE("Copies between every two types match the CPU", "[gpu][gpu_rows]") {
  const DType types[] = {DType::f32, DType::f64, DType::bf16, DType::i32, DType::i64, DType::u8};
  compare_devices(DType::f32, 1, 0, [&](Bench& bench) {
    const Index width = 1030;
    for (const DType from : types) {
      const k::AnyRows source{bench.random(from, {1, 1, 2, 2 * width}, 0, 100), 2, from};
      for (const DType to : types) {
        const std::string name =
            std::to_string(static_cast<int>(from)) + std::to_string(static_cast<int>(to));
        const k::Copy copy{{bench.watch(name, bench.blank(to, {1, 1, 2, width})), 1, to}, source, width};
        bench.backend.run_rows(&k::kernel_tag<k::Copy>, &copy, DType::f32, {1, 1, 2, 2});
      }
    }
  });
}

TEST_CASE("AdamW matches the CPU", "[gpu][gpu_rows]") {
  compare_devices(DType::f32, 0, 1e-5, [](Bench& bench) {
    const Shape4 flat{1, 1, 1, 2051};
    const k::WideRows factors = bench.wide_output("factors", {1, 1, 1, k::adam_factors});
    const k::IntRows clock = bench.watch("clock", bench.random(DType::i32, {}, 20, 21));
    bench.run(
        k::AdamPlan{
            bench.wide_data({1, 1, 1, 200}, 0, 1), factors, clock, 200, {0.1, 0.01, 10, 50}, 0.9, 0.99, 1},
        {});
    bench.run(k::AdamUpdate{bench.watch("weights", bench.wide_data(flat)), bench.wide_data(flat),
                            bench.watch("first", bench.wide_data(flat)),
                            bench.watch("second", bench.wide_data(flat, 0, 1)), factors, 2051, 1500, 0.9,
                            0.99, 0.1, 1e-8},
              {1, 1, 1, 3});
  });
}

TEST_CASE("Scatter matches the CPU for few rows and for many", "[gpu][gpu_rows]") {
  struct Case {
    Index count, width, table_rows;
  };
  for (const Case in : {Case{1, 1, 1}, Case{600, 8, 5}, Case{257, 131, 65}, Case{300, 4, 5000}}) {
    INFO(in.count << " ids into " << in.table_rows << " × " << in.width);
    compare_devices(DType::f32, 0, 1e-5, [&](Bench& bench) {
      const Array ids =
          bench.random(DType::i32, {1, 1, 1, in.count}, -2, static_cast<double>(in.table_rows + 2));
      bench.backend.scatter(
          {bench.dtype, in.count, in.width, in.table_rows, static_cast<std::int32_t*>(ids.data()),
           bench.data({1, 1, in.count, in.width}).data(),
           bench.watch("table", bench.data({1, 1, in.table_rows, in.width})).data()},
          bench.scratch);
    });
  }
}

void multiply_every_way(Bench& bench, Index batch, Index m, Index n, Index inner) {
  const auto matrices = [](const Array& array, bool transposed) {
    return k::Matrices{array.data(), array.lead, k::Rows(array).b_stride, transposed};
  };
  for (int way = 0; way < 24; ++way) {
    const bool turn_a = (way & 1) != 0, turn_b = (way & 2) != 0;
    const DType result = (way & 4) != 0 ? wide(bench.dtype) : bench.dtype;
    const Array a = bench.data({batch, 1, turn_a ? inner : m, turn_a ? m : inner});
    const Array b = bench.data({turn_a ? batch : 1, 1, turn_b ? n : inner, turn_b ? inner : n});
    const bool accumulate = way / 8 == 1;
    const Array c =
        accumulate ? bench.random(result, {batch, 1, m, n}) : bench.blank(result, {batch, 1, m, n});
    const void* bias = way / 8 == 2 ? bench.random(result, {1, 1, 1, n}).data() : nullptr;
    bench.backend.matmul({bench.dtype, result, batch, m, n, inner, matrices(a, turn_a), matrices(b, turn_b),
                          matrices(bench.watch("way " + std::to_string(way), c), false), bias, accumulate},
                         bench.scratch);
  }
}

TEST_CASE("Products match the CPU in every layout", "[gpu][gpu_rows]") {
  for (const Shape4 size : {Shape4{1, 1, 1, 1}, Shape4{1, 1, 65, 16}, Shape4{1, 9, 1, 5},
                            Shape4{1, 32, 16, 64}, Shape4{3, 5, 7, 11}}) {
    for (const Index skew : {0, 1}) {
      const auto work = [&](Bench& bench) { multiply_every_way(bench, size.b, size.h, size.t, size.parts); };
      compare_devices(DType::f32, skew, 1e-5, work);
      // A T4 is given no product in bf16: ops/matmul.cpp widens them.
      if (use_test_gpu().multiplies_bf16()) compare_devices(DType::bf16, skew, 1e-2, work);
    }
  }
}

TEST_CASE("Products of f32 are not rounded to TF32", "[gpu][gpu_rows]") {
  compare_devices(DType::f32, 0, 1e-5, [](Bench& bench) {
    const Shape4 square{1, 1, 64, 64};
    const Array a = bench.make(bench.dtype, square, [](Index) { return 1 + 0x1p-12; });
    bench.backend.matmul({bench.dtype,
                          bench.dtype,
                          1,
                          64,
                          64,
                          64,
                          {a.data(), 64},
                          {a.data(), 64},
                          {bench.output("c", square).data(), 64}},
                         bench.scratch);
  });
}

TEST_CASE("A row-major product is described to cuBLASLt as its transpose", "[gpu][gpu_rows]") {
  const k::Matmul product{.batch = 2,
                          .m = 1,
                          .n = 5,
                          .k = 7,
                          .a = {nullptr, 0, 70},
                          .b = {nullptr, 8, 0, true},
                          .c = {nullptr, 6, 60}};
  const k::ColumnMajorProduct expected{{7, 5, 8, 0, true}, {7, 1, 7, 70, false}, {5, 1, 6, 60, false}};
  CHECK(k::column_major(product) == expected);
}

TEST_CASE("A captured step runs only when replayed, and survives an error", "[gpu][gpu_rows]") {
  Bench bench(use_test_gpu(), DType::f32);
  const Array total = bench.watch("total", bench.make(DType::f32, {}, [](Index) { return 1; }));
  const auto replay = bench.backend.capture([&] {
    const Array step = bench.make(DType::f32, {}, [](Index) { return 2; });  // allocates and uploads
    bench.run(k::Map{k::Op::add, {total, 1}, {step, 1}, {}, total, 1}, {});
  });
  CHECK_THROWS_AS(bench.backend.capture([&] { bench.backend.synchronize(); }), std::logic_error);
  CHECK(bench.results()["total"][0] == 1);
  replay();
  replay();
  CHECK(bench.results()["total"][0] == 5);
}

TEST_CASE("An upload longer than the staging ring arrives whole", "[gpu][gpu_rows]") {
  Bench bench(use_test_gpu(), DType::f32);
  std::vector<std::int32_t> sent(5'000'001), received(sent.size());
  std::iota(sent.begin(), sent.end(), 0);
  const std::size_t bytes = sent.size() * sizeof(std::int32_t);
  void* memory = bench.scratch(bytes);
  bench.backend.upload(memory, sent.data(), bytes);
  bench.backend.download(received.data(), memory, bytes);
  CHECK((sent == received));
}

TEST_CASE("Rows more than 2^31 elements apart are found", "[gpu][gpu_rows]") {
  Bench bench(use_test_gpu(), DType::bf16);
  const Index apart = (Index{1} << 31) + 16, width = 16;
  void* memory = bench.backend.allocate((apart + width) * size_of(DType::bf16));
  if (memory == nullptr) {
    WARN("the device has no 4 GiB to spare");
    return;
  }
  const k::Rows far{memory, 0, 0, apart};
  const Array near = bench.watch("near", bench.data({1, 1, 2, width}));
  bench.run(k::Drop{near, far, {}, width}, {1, 1, 2});
  bench.run(k::Drop{far, bench.output("back", near.shape), {}, width}, {1, 1, 2});
  k::Attention call{.dtype = DType::bf16,
                    .batch = 1,
                    .heads = 1,
                    .key_heads = 1,
                    .queries = 2,
                    .keys = 2,
                    .width = width,
                    .value_width = width};
  call.saved = bench.blank(DType::f32, {1, 1, 2, 3});
  call.q = call.k = call.v = near;
  call.y = bench.output("y near", near.shape);
  bench.backend.attend(call, bench.scratch);
  call.q = call.k = call.v = far;
  call.y = bench.output("y far", near.shape);
  bench.backend.attend(call, bench.scratch);
  Results results = bench.results();
  bench.backend.release(memory);
  CHECK(results["back"] == results["near"]);
  CHECK(results["y far"] == results["y near"]);
}

}  // namespace
}  // namespace tacet::testing::devices
