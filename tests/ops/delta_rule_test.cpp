// The op `delta_rule`, against plain loops, its reference and finite differences.
#include "ops/delta_rule.h"

#include <catch2/catch.hpp>

#include "engine/check.h"
#include "engine/context.h"
#include "engine/device.h"
#include "engine/gradient_check.h"
#include "ops/check/trial.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"
#include "tests/emulator/gpu.h"

namespace tacet::testing::delta_rules {
namespace {

using internal::Named, internal::relative_error, Catch::Contains;
using Numbers = std::vector<double>;

enum class Fade { absent, number, vector };

struct Form {
  Fade fade;
  bool corrects;
};

constexpr Form every_form[] = {{Fade::absent, false}, {Fade::absent, true},  {Fade::number, false},
                               {Fade::number, true},  {Fade::vector, false}, {Fade::vector, true}};
constexpr Form fullest{Fade::vector, true};

struct Sizes {
  Index length, key_width, value_width, batch = 2, heads = 2;
};

/// The op's inputs, and the gradients `dy` and `dlast` of its results. They are f64, and exact in f32.
Named drawn(Form form, const Sizes& sizes) {
  const Shape keys{sizes.batch, sizes.heads, sizes.length, sizes.key_width};
  const Shape values = keys.with(3, sizes.value_width);
  const Shape state = values.with(2, sizes.key_width);
  const double unit = 1 / std::sqrt(3.0 * static_cast<double>(sizes.key_width));
  Random random(keys.count());
  Named in{{"q", random.uniform(keys, -1, 1)},    {"k", random.uniform(keys, -3 * unit, 3 * unit)},
           {"z", random.uniform(values, -1, 1)},  {"state", random.uniform(state, -1, 1)},
           {"dy", random.uniform(values, -1, 1)}, {"dlast", random.uniform(state, -1, 1)}};
  if (form.corrects) in["e"] = 0.4 * in.at("k") + random.uniform(keys, -unit / 2, unit / 2);
  if (form.fade != Fade::absent)
    in["fade"] = random.uniform(form.fade == Fade::number ? keys.with(3, 1) : keys, 0.85, 1);
  return internal::placed(in, DType::f64, Device::cpu);
}

std::string described(const Named& in) {
  std::string text;
  for (const auto& [name, x] : in) text += fmt::format("{} {} ", name, x.shape());
  return text;
}

Named without(Named in, const std::vector<std::string>& names) {
  for (const std::string& name : names) in.erase(name);
  return in;
}

Named tracked(Named in) {
  for (auto& [name, x] : in) x = name == "dy" || name == "dlast" ? x : variable(x);
  return in;
}

DeltaRuleInputs arguments(Named in) { return {in["q"], in["k"], in["z"], in["e"], in["fade"], in["state"]}; }

/// y, the last state, and the gradient of each input that is a variable.
Named with_gradients(const Named& in, const DeltaRuleResult& result) {
  const auto loss = [&](const Tensor& x, const char* upstream) {
    return in.contains(upstream) ? Operand(sum(x * in.at(upstream))) : Operand(0);
  };
  backward(loss(result.y, "dy") + loss(result.state, "dlast"));
  Named found{{"y", detach(result.y)}, {"last", detach(result.state)}};
  for (const auto& [name, x] : in) {
    if (is_tracked(x)) found["d" + name] = gradient(x) ? gradient(x) : Tensor::zeros_like(x);
  }
  return found;
}

Named fast(const Named& inputs, DType dtype = DType::f64, Device device = Device::cpu) {
  const Named in = tracked(internal::placed(inputs, dtype, device));
  return with_gradients(in, delta_rule(arguments(in)));
}

Named plain(const Named& inputs) {
  const Named in = tracked(inputs);
  return with_gradients(in, internal::plain_delta_rule(arguments(in)));
}

/// y and the last state, with no op at all. Each column of a head's state runs by itself.
Named by_loops(const Named& in) {
  const Index length = in.at("q").size(2), rows = in.at("q").size(3), columns = in.at("z").size(3);
  const auto numbers = [&](const char* name, const char* like, double if_absent) {
    return in.contains(name) ? broadcast_to(in.at(name), in.at(like).shape()).values()
                             : Numbers(in.at(like).count(), if_absent);
  };
  const Numbers q = in.at("q").values(), k = in.at("k").values(), z = in.at("z").values();
  const Numbers e = numbers("e", "q", 0), fade = numbers("fade", "q", 1);
  Numbers state = numbers("state", "dlast", 0), y(z.size());
  for (Index head = 0; head < in.at("q").size(0) * in.at("q").size(1); ++head) {
    for (Index column = 0; column < columns; ++column) {
      double* s = &state[head * rows * columns + column];
      for (Index step = head * length; step < (head + 1) * length; ++step) {
        double u = z[step * columns + column];
        for (Index n = 0; n < rows; ++n) s[n * columns] *= fade[step * rows + n];
        for (Index n = 0; n < rows; ++n) u -= s[n * columns] * e[step * rows + n];
        for (Index n = 0; n < rows; ++n) s[n * columns] += k[step * rows + n] * u;
        for (Index n = 0; n < rows; ++n) y[step * columns + column] += s[n * columns] * q[step * rows + n];
      }
    }
  }
  return {{"y", Tensor::from(y, in.at("z").shape())}, {"last", Tensor::from(state, in.at("dlast").shape())}};
}

void check_close(const Named& found, const Named& truth, double tolerance) {
  for (const auto& [name, x] : truth) {
    INFO(name);
    CHECK(relative_error(found.at(name), x) <= tolerance);
  }
}

void check_on_cpu(const Named& in) {
  INFO(described(in));
  const Named truth = plain(in);
  check_close(truth, by_loops(in), 1e-12);
  check_close(fast(in), truth, 1e-12);
  check_close(fast(in, DType::f32), truth, 1e-5);
}

void check_on_gpu(const Named& in) {
  INFO(described(in));
  check_close(fast(in, DType::f32, Device::cuda), fast(in), 1e-5);
}

double error_by_differences(const Named& inputs) {
  const Named in = tracked(without(inputs, {"dy", "dlast"}));
  std::vector<Tensor> variables;
  for (const auto& entry : in) variables.push_back(entry.second);
  const auto both_results = [&] {
    const DeltaRuleResult result = delta_rule(arguments(in));
    return concatenate({result.y, result.state}, 2);
  };
  return gradient_error(both_results, variables, 3);
}

/// That share of the fades, chosen at random, becomes `value`.
Named with_fades_of(double value, double share, Named in) {
  const Tensor chosen = Random(1).uniform(in.at("fade").shape(), 0, 1, DType::f64) < share;
  in["fade"] = where(chosen, static_cast<float>(value), in.at("fade"));
  return in;
}

/// Those steps' rows of all that has one for each step.
Named steps_of(Named in, Index first, Index count) {
  for (auto& [name, x] : in) x = name == "state" || name == "dlast" ? x : slice(x, 2, first, count);
  return in;
}

TEST_CASE("the delta rule matches plain loops and its reference at lengths round a chunk and a span",
          "[delta_rule]") {
  for (const Form form : every_form) {
    for (const Index length : {1, 3, 4, 5, 15, 16, 17, 63, 64, 65, 81, 129})
      check_on_cpu(drawn(form, {length, 5, 3}));
  }
}

TEST_CASE("the delta rule takes any two widths, odd and unequal ones too", "[delta_rule]") {
  const std::pair<Index, Index> widths[] = {{1, 1},   {1, 9},   {7, 1},  {8, 4},  {16, 16},
                                            {17, 15}, {31, 33}, {64, 2}, {3, 65}, {130, 70}};
  for (const Form form : every_form) {
    for (const auto& [keys, values] : widths) {
      for (const Index length : {2, 18}) check_on_cpu(drawn(form, {length, keys, values, 1, 2}));
    }
  }
  check_on_cpu(drawn(fullest, {70, 19, 35, 1, 2}));
}

TEST_CASE("the delta rule's gradients match finite differences", "[delta_rule]") {
  for (const Form form : every_form) {
    for (const Sizes sizes : {Sizes{3, 3, 2}, {17, 1, 1}, {70, 5, 3}}) {
      const Named in = drawn(form, sizes);
      INFO(described(in));
      CHECK(error_by_differences(in) < 1e-6);
    }
  }
}

TEST_CASE("the delta rule needs no first state, and a gradient from only one of its results",
          "[delta_rule]") {
  for (const Index length : {3, 21}) {
    const Named in = drawn(fullest, {length, 5, 3});
    check_on_cpu(without(in, {"state"}));
    for (const char* unused : {"dy", "dlast"})
      check_close(fast(without(in, {unused})), plain(without(in, {unused})), 1e-12);
  }
}

TEST_CASE("an input of the delta rule gets the same gradient when it is the only variable", "[delta_rule]") {
  for (const Index length : {3, 21}) {
    const Named in = drawn(fullest, {length, 5, 3});
    const Named truth = fast(in);
    for (const char* name : {"q", "k", "z", "e", "fade", "state"}) {
      Named one = in;
      one[name] = variable(in.at(name));
      check_close(truth, with_gradients(one, delta_rule(arguments(one))), 0);
    }
    const DeltaRuleResult unrecorded = delta_rule(arguments(in));
    check_close(truth, {{"y", unrecorded.y}, {"last", unrecorded.state}}, 0);
    check_close(in, drawn(fullest, {length, 5, 3}), 0);  // no input was written to
  }
}

TEST_CASE("the delta rule reads strided, broadcast and shared inputs", "[delta_rule][gpu]") {
  use_test_gpu();
  using Layout = Tensor (*)(const Tensor&);
  const Layout layouts[] = {[](const Tensor& x) { return transpose(contiguous(transpose(x, 1, 2)), 1, 2); },
                            [](const Tensor& x) { return transpose(contiguous(transpose(x))); },
                            [](const Tensor& x) {
                              return slice(concatenate({slice(x, 3, 0, 1), x}, 3), 3, 1, x.size(3));
                            },
                            [](const Tensor& x) { return broadcast_to(slice(x, 0, 1, 1), x.shape()); },
                            [](const Tensor& x) { return broadcast_to(slice(x, 1, 1, 1), x.shape()); },
                            [](const Tensor& x) { return broadcast_to(slice(x, 2, 1, 1), x.shape()); },
                            [](const Tensor& x) { return broadcast_to(slice(x, 3, 0, 1), x.shape()); }};
  for (const auto& [fade, length] : {std::pair{Fade::vector, 3}, {Fade::vector, 18}, {Fade::number, 18}}) {
    const Named given = without(drawn({fade, true}, {length, 4, 8}), {"e"});
    for (const Layout& layout : layouts) {
      INFO(described(given) << "in layout " << &layout - layouts);
      const auto results = [&](decltype(delta_rule) op, DType dtype, Device device) {
        const Named in = tracked(internal::placed(given, dtype, device));
        Named laid_out;
        for (const auto& [name, x] : in) laid_out[name] = layout(x);
        laid_out["e"] = laid_out.at("k");
        const DeltaRuleResult result = op(arguments(laid_out));
        return with_gradients(in, {layout(result.y), layout(result.state)});  // and so their gradients
      };
      const Named truth = results(internal::plain_delta_rule, DType::f64, Device::cpu);
      check_close(results(delta_rule, DType::f64, Device::cpu), truth, 1e-12);
      for (const Device device : {Device::cpu, Device::cuda})
        check_close(results(delta_rule, DType::f32, device), truth, 2e-5);
    }
  }
}

TEST_CASE("the delta rule in two pieces, joined by the state, gives what it gives in one", "[delta_rule]") {
  for (const Form form : every_form) {
    const Named whole = drawn(form, {70, 5, 3});
    const Named truth = fast(whole);
    for (const Index cut : {1, 16, 37, 67}) {
      INFO(described(whole) << "cut at " << cut);
      const Named in = tracked(whole);
      const DeltaRuleResult first = delta_rule(arguments(steps_of(in, 0, cut)));
      Named rest = steps_of(in, cut, 70 - cut);
      rest["state"] = first.state;
      const DeltaRuleResult second = delta_rule(arguments(rest));
      check_close(with_gradients(in, {concatenate({first.y, second.y}, 2), second.state}), truth, 1e-12);
    }
  }
}

TEST_CASE("the delta rule is right under fades of 0, of 1e-30 and above 1", "[delta_rule]") {
  for (const Form form : every_form) {
    if (form.fade == Fade::absent) continue;
    for (const double value : {0.0, 1e-30, 1.2}) {
      for (const double share : {0.1, 1.0}) {
        INFO("a share of " << share << " is " << value);
        for (const Index length : {3, 67})
          check_on_cpu(with_fades_of(value, share, drawn(form, {length, 5, 3})));
      }
    }
  }
}

TEST_CASE("a fade of exactly 0 has its true gradient", "[delta_rule]") {
  for (const Fade fade : {Fade::number, Fade::vector}) {
    const Named in = with_fades_of(0, 0.2, drawn({fade, true}, {70, 5, 3}));
    CHECK(error_by_differences(in) < 1e-6);
    const Tensor is_zero = equal(in.at("fade"), 0);
    const Tensor truth = is_zero * plain(in).at("dfade");
    CHECK(sum(abs(truth) > 0).item() == sum(is_zero).item());
    CHECK(relative_error(is_zero * fast(in, DType::f32).at("dfade"), truth) < 1e-5);
  }
}

TEST_CASE("nothing crosses a fade of 0, and no step reaches an earlier one", "[delta_rule]") {
  const Named in = drawn(fullest, {40, 5, 3});
  slice(in.at("fade"), 2, 21, 1).fill(0);
  const Named before = fast(in, DType::f32);
  const auto changed = [&](Index first, Index count, double value) {
    const Named other = internal::placed(in, DType::f64, Device::cpu);
    for (const char* name : {"q", "k", "z", "e"}) slice(other.at(name), 2, first, count).fill(value);
    return fast(other, DType::f32);
  };
  for (const char* result : {"y", "dq", "dk", "dz", "de"})
    CHECK(slice(changed(20, 1, 1e3).at(result), 2, 21, 19).values() ==
          slice(before.at(result), 2, 21, 19).values());
  CHECK(slice(changed(11, 1, NAN).at("y"), 2, 0, 11).values() == slice(before.at("y"), 2, 0, 11).values());
}

TEST_CASE("corrections of twice the error stay right in f32 over 100,000 steps", "[delta_rule]") {
  // Each step reflects the state, so neither it nor its rounding errors ever fade.
  Named in = drawn({Fade::absent, false}, {100'000, 4, 2, 1, 1});
  const Tensor k = cast(in.at("k") / sqrt(dot(in.at("k"), in.at("k"))), DType::f32);
  in["k"] = cast(k, DType::f64);
  in["e"] = 2 * in.at("k");
  if (GENERATE(false, true)) in["fade"] = Tensor::full(k.shape(), 1, DType::f64);
  const Named truth = fast(in);
  check_close(truth, by_loops(in), 1e-11);
  check_close(fast(in, DType::f32), truth, 1e-4);
}

TEST_CASE("the delta rule gives the same bits on any number of threads", "[delta_rule]") {
  internal::ExecutionContext context;
  const internal::UseContext using_it(context);
  for (const Sizes sizes : {Sizes{150, 33, 30, 1, 5}, {3, 64, 64, 3, 5}}) {
    const Named in = drawn(fullest, sizes);
    set_threads(1);
    const Named alone = fast(in, DType::f32);
    for (const int threads : {2, 3, 7}) {
      set_threads(threads);
      check_close(fast(in, DType::f32), alone, 0);
    }
  }
}

TEST_CASE("the delta rule and its backward pass take memory in proportion to the length", "[delta_rule]") {
  const auto peak_at = [](Index length) {
    const Named in = drawn(fullest, {length, 16, 16, 1, 1});
    const std::size_t before = memory_use(Device::cpu).now;
    reset_peak_memory(Device::cpu);
    fast(in, DType::f32);
    return static_cast<double>(memory_use(Device::cpu).peak - before);
  };
  CHECK(peak_at(2560) < 11 * peak_at(256));
}

TEST_CASE("the delta rule takes a batch of no sequences", "[delta_rule][gpu]") {
  use_test_gpu();
  for (const Device device : {Device::cpu, Device::cuda}) {
    for (const Index length : {2, 20}) {
      Named in = drawn(fullest, {length, 5, 3});
      for (auto& [name, x] : in) x = slice(x, 0, 0, 0);
      const Named found = fast(in, DType::f32, device);
      CHECK(found.at("y").shape() == Shape{0, 2, length, 3});
      CHECK(found.at("last").shape() == Shape{0, 2, 5, 3});
      CHECK(found.at("dfade").shape() == Shape{0, 2, length, 5});
    }
  }
}

TEST_CASE("the delta rule refuses inputs that do not fit, and names them", "[delta_rule]") {
  use_test_gpu();
  const auto call_with = [](const std::string& name, const Tensor& x) {
    Named in = internal::placed(drawn(fullest, {6, 5, 3}), DType::f32, Device::cpu);
    in[name] = x;
    delta_rule(arguments(in));
  };
  const std::pair<std::string, Shape> misfits[] = {
      {"k", {2, 2, 6, 3}},    {"k", {2, 1, 6, 5}}, {"z", {2, 2, 7, 3}},    {"e", {2, 2, 6, 1}},
      {"fade", {2, 2, 6, 3}}, {"fade", {2, 2, 6}}, {"fade", {1, 1, 1, 1}}, {"state", {2, 2, 3, 5}}};
  for (const auto& misfit : misfits)
    CHECK_THROWS_WITH(call_with(misfit.first, Tensor::zeros(misfit.second)),
                      Contains(fmt::format("delta_rule: {} has shape {}", misfit.first, misfit.second)));
  for (const char* name : {"q", "z"}) {
    for (const Shape& shape : {Shape{2, 6, 5}, Shape{2, 0, 6, 5}, Shape{2, 2, 0, 5}, Shape{2, 2, 6, 0}})
      CHECK_THROWS_WITH(call_with(name, Tensor::zeros(shape)),
                        Contains("[B, H, T, D], with no size 0 but B"));
  }
  for (const char* name : {"q", "k", "z"})
    CHECK_THROWS_WITH(call_with(name, {}), Contains("needs q, k and z"));
  CHECK_THROWS_WITH(call_with("q", Tensor::zeros({2, 2, 6, 5}, DType::i32)),
                    Contains("delta_rule:") && Contains("i32"));
  CHECK_THROWS_WITH(call_with("e", Tensor::zeros({2, 2, 6, 5}, DType::f32, Device::cuda)),
                    Contains("delta_rule: e is on cuda"));
}

TEST_CASE("the delta rule on the GPU matches the CPU", "[delta_rule][gpu]") {
  use_test_gpu();
  for (const Form form : every_form) {
    for (const Sizes sizes : {Sizes{1, 1, 1}, {5, 3, 7}, {64, 4, 2, 1, 1}, {130, 2, 4, 1, 2}})
      check_on_gpu(drawn(form, sizes));
  }
  for (const Sizes sizes : {Sizes{3, 64, 64, 1, 1}, {3, 131, 2, 1, 1}, {3, 2, 131, 1, 1}})
    check_on_gpu(drawn(fullest, sizes));
  const Named in = drawn(fullest, {65, 3, 2, 1, 2});
  for (const double value : {0.0, 1e-30, 1.2}) check_on_gpu(with_fades_of(value, 0.2, in));
  for (const char* left_out : {"state", "dy", "dlast"}) check_on_gpu(without(in, {left_out}));
}

TEST_CASE("the delta rule on the GPU computes in f32 from bf16, and repeats bit for bit",
          "[delta_rule][gpu]") {
  use_test_gpu();
  Named in = drawn(fullest, {9, 8, 4});
  for (const char* name : {"q", "k", "dy"}) in[name] = in[name].copy(DType::bf16, Device::cpu);
  const Named found = fast(in, DType::bf16, Device::cuda);
  const Named truth = fast(in);
  CHECK(found.at("y").dtype() == DType::f32);
  check_close(found, without(truth, {"dq", "dk"}), 1e-5);
  check_close(found, truth, 0x1p-8);  // those two are rounded to their inputs' type
  check_close(fast(in, DType::bf16, Device::cuda), found, 0);
}

}  // namespace
}  // namespace tacet::testing::delta_rules
