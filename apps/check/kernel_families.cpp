#include "apps/check/kernel_families.h"

#include "apps/check/trial.h"
#include "engine/check.h"
#include "engine/graph.h"
#include "nn/optim/muon.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"
#include "ops/formula/weights/attend.h"
#include "ops/matmul.h"
#include "ops/mlp.h"
#include "ops/norm.h"
#include "ops/reduce.h"
#include "ops/swiglu.h"
#include "ops/tokens.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

constexpr Index sample_rows = 70;  // past the edge of a tile
// Enough for a second block of queries, a tile with no hidden key, and a stage that is filled twice.
constexpr Index sample_tokens = 150;

std::string fault_of(const std::string& result, double error, double limit) {
  return error <= limit ? ""
                        : fmt::format("{} is off by {:.1e}, where {:.1e} is allowed", result, error, limit);
}

/// One device's side of a comparison. Both sides draw the same numbers, which are exact in bf16.
class Side {
 public:
  Side(Device where, DType type) : device(where), dtype(type) {}

  const Device device;
  const DType dtype;

  Tensor data(const Shape& shape) { return draw(shape, 1, dtype); }
  Tensor weight(const Shape& shape) { return draw(shape, 1 / std::sqrt(shape[-1]), wide(dtype)); }
  Tensor ids(Index vocabulary) {
    return random_.uniform({sample_rows}, 0, static_cast<double>(vocabulary) - 0.5).copy(DType::i32, device);
  }

  /// y, and the gradient of everything that was drawn.
  std::vector<Tensor> results(const Tensor& y) {
    if (!is_tracked(y)) return {y};
    backward(y, random_.normal(y.shape(), 1, DType::bf16).copy(y.dtype(), device));
    std::vector<Tensor> all{y};
    for (const Tensor& x : variables_) all.push_back(gradient(x));
    return all;
  }

 private:
  Tensor draw(const Shape& shape, double size, DType type) {
    return variables_.emplace_back(variable(random_.normal(shape, size, DType::bf16).copy(type, device)));
  }

  Random random_{0};
  std::vector<Tensor> variables_;
};

KernelFamily family_of(const std::string& name, DType dtype, const std::function<Tensor(Side&)>& calculate) {
  const auto find_fault = [=] {
    Side cpu(Device::cpu, DType::f64);
    Side gpu(Device::cuda, dtype);
    const std::vector<Tensor> truth = cpu.results(calculate(cpu));
    const std::vector<Tensor> found = gpu.results(calculate(gpu));
    std::string fault;
    for (std::size_t i = 0; i < truth.size() && fault.empty(); ++i) {
      fault = fault_of(i == 0 ? "the result" : "a gradient", relative_error(found.at(i), truth[i]),
                       dtype == DType::bf16 ? 3e-2 : 2e-4);
    }
    return fault;
  };
  return {fmt::format("{} in {}", name, dtype), find_fault};
}

Tensor elementwise_and_sums(Side& side) {
  const Tensor x = side.data({sample_rows, 40});
  const Tensor y = gelu(x) * transpose(side.data({40, sample_rows})) + tanh(x);
  return concatenate({sum(y, 1), transpose(sum(y, 0)), amax(x, 1), dot(x, y)}, 0);
}

/// A side of 1, as in sampling, may take another way through the library.
Tensor products(Side& side) {
  const Tensor x = side.data({sample_rows, 64});
  const Tensor weight = side.weight({65, 64});
  const Tensor bias = side.weight({65});
  const Tensor a = side.data({2, 9, 16});
  const Tensor batched = reshape(matmul(a, side.data({2, 16, 65})), {-1, 65});
  return concatenate({linear(x, weight, bias), linear(slice(x, 0, 0, 1), weight, bias), batched}, 0);
}

Tensor norms_and_dropout(Side& side) {
  const Tensor x = dropout(side.data({sample_rows, 40}), {0.25, 1});
  const Tensor branch = side.data(x.shape());
  const Tensor gain = side.weight({40});
  return add_norm(x, branch, {0.25, 2}, gain, side.weight({40}), side.dtype).normed;
}

/// Their kernels are small, so one family has them all, whichever the model uses.
Tensor rms_norms_and_activations(Side& side) {
  const Tensor x = side.data({2, sample_rows, 80});
  const Tensor heads = split_heads(swiglu(rms_norm(x, side.weight({80}))), {1, 1})[1];
  return squared_relu(internal::head_norm(heads, side.weight({20}), 1e-5));
}

Tensor embedding_and_loss(Side& side, Index width, Index vocabulary) {
  const Tensor table = side.weight({vocabulary, width});
  const Tensor x = side.data({sample_rows, width}) + cast(embedding(table, side.ids(vocabulary)), side.dtype);
  const Tensor targets = side.ids(vocabulary);
  return linear_cross_entropy(x, table, targets);
}

Tensor mlp(Side& side, Index width) {
  const Tensor x = side.data({sample_rows, width});
  const Tensor up = side.weight({4 * width, width});
  const Tensor up_bias = side.weight({4 * width});
  const Tensor down = side.weight({width, 4 * width});
  const Tensor down_bias = side.weight({width});
  if (internal::can_fuse_mlp(x)) return internal::fused_mlp(x, up, up_bias, down, down_bias);
  return linear(gelu(linear(x, up, up_bias)), down, down_bias);
}

/// cuBLAS may go another way while a graph is captured.
Tensor products_in_a_graph(Side& side) {
  const Tensor x = detach(side.data({sample_rows, 64}));
  const Tensor weight = detach(side.weight({65, 64}));
  const Tensor bias = detach(side.weight({65}));
  const Tensor total = Tensor::zeros({sample_rows, 65}, side.dtype, side.device);
  internal::Graph step(side.device, [&] { total.assign(total + linear(x, weight, bias)); });
  for (int turn = 0; turn < 3; ++turn) step();
  return total;
}

/// How far three steps move a matrix under Muon and another under AdamW. The last two are replayed.
Tensor optimisers_in_a_graph(Side& side) {
  Parameters parameters;
  const Parameter for_muon = parameters.add("for muon", {sample_rows, 40}, start_uniform(1), true);
  const Parameter for_adam = parameters.add("for adam", {sample_rows, 40}, start_uniform(1), true);
  parameters.initialise(0, side.device, side.dtype);
  const Tensor before = parameters.flat().copy();
  internal::Muon muon(parameters, {.rate = 0.1, .warm_up = 2, .steps = 3}, {for_muon}, side.dtype);
  internal::Graph step(side.device, [&] {
    backward(sum(square(for_muon.tensor()) + square(for_adam.tensor() - 2)));
    muon.step();
  });
  for (int turn = 0; turn < 3; ++turn) step();
  return parameters.flat() - before;
}

std::string first_fault(const GpuTrial& trial) {
  for (const auto& [name, error] : trial_errors(trial.found, trial.truth, trial.inputs)) {
    const std::string fault = fault_of(name, error, trial.allowances.at(name) + trial.slack);
    if (!fault.empty()) return fault;
  }
  return "";
}

std::string attention_fault(const Variant& variant, const GpuUse& use, const TrialSizes& sizes,
                            double dropout_rate) {
  std::string fault;
  // Rounding may put a score on the other side of a kink, and in a row with few keys that moves the whole
  // gradient. Such a miss comes and goes with the draw, where a wrong kernel fails them all.
  for (const std::uint64_t seed : {0, 1, 2, 3}) {
    Named inputs = random_inputs(variant, sizes, Random(seed), DType::bf16);
    if (use.time_stamps) inputs["time"] = unsqueeze(1.5 * Tensor::arange(0, sizes.keys), 0);
    if (use.masking) inputs = with_random_masking(variant, inputs, Random(seed));
    GpuTrial trial(variant, inputs, {.dropout = {dropout_rate, seed}}, use.dtype);
    if (!all_finite(trial.truth.at("y"))) continue;  // a formula's own fault, which its first use will name
    // A few long rows leave little of a learned tensor's gradient but its rounding. The square call judges
    // those.
    if (sizes.queries < sizes.keys)
      std::erase_if(trial.truth, [](const auto& result) { return result.second.rank() < 4; });
    fault = first_fault(trial);
    if (fault.empty()) break;
  }
  return fault;
}

/// Once as in training, and once as in decoding, where the keys are split.
KernelFamily attention_family(const Variant& variant, const std::string& name, const GpuUse& use) {
  const auto& formula = internal::base_of(variant).formula;
  const bool is_for_heads = formula && formula->formula.reads(internal::formula::head_count);  // compiled in
  const Index heads = is_for_heads ? use.heads : 2;
  const auto find_fault = [=] {
    const bool filters_queries = internal::part_that(&internal::Part::filters_queries, variant) != nullptr;
    const TrialSizes square{1, heads, 1, sample_tokens, sample_tokens, use.head_width, use.value_width};
    const TrialSizes long_rows{1, is_for_heads ? heads : 1, 1, 8, 520, use.head_width, use.value_width};
    const std::string fault = attention_fault(variant, use, square, 0.1);
    return !fault.empty() || filters_queries ? fault : attention_fault(variant, use, long_rows, 0);
  };
  const std::string values = use.value_width != use.head_width ? fmt::format(" and {}", use.value_width) : "";
  KernelFamily family{
      fmt::format("attention {} at width {}{}{}{} in {}", name, use.head_width, values,
                  use.time_stamps ? " with time stamps" : "", use.masking ? ", masked," : "", use.dtype),
      find_fault};
  if (formula) {
    const internal::formula::OnePass& parts = formula->compiled(variant, heads, use.head_width).one_pass;
    if (formula->compiled_rule(parts, use.dtype, std::max(use.head_width, use.value_width)))
      family.printed = variant;
    family.name += fmt::format(" (formula {:08x}, {})", Random(heads).fork(variant.formula()).word() >> 32U,
                               family.printed ? "compiled" : "interpreted");
  }
  return family;
}

}  // namespace

std::vector<KernelFamily> kernel_families(const GpuUse& use) {
  // Sums, statistics and learned values are f32 in any model.
  std::vector<KernelFamily> families{
      family_of("elementwise formulas and sums", DType::f32, elementwise_and_sums),
      family_of("elementwise formulas and sums", use.dtype, elementwise_and_sums),
      family_of("matrix products", use.dtype, products)};
  if (const Index width = use.model_width; width > 0) {
    const Index vocabulary = use.vocabulary < 1024 ? 65 : 1030;  // a large one may run as attention
    families.push_back(family_of("norms and dropout", use.dtype, norms_and_dropout));
    families.push_back(
        family_of("RMSNorm, QK-norm, SwiGLU and the squared ReLU", use.dtype, rms_norms_and_activations));
    families.push_back(family_of(fmt::format("the embedding and the loss, {} by {},", vocabulary, width),
                                 use.dtype,
                                 [=](Side& side) { return embedding_and_loss(side, width, vocabulary); }));
    families.push_back(family_of(fmt::format("the MLP at width {}", width), use.dtype,
                                 [=](Side& side) { return mlp(side, width); }));
  }
  if (use.trains) {
    families.push_back(family_of("AdamW, Muon and graphs", DType::f32, optimisers_in_a_graph));
    families.push_back(family_of("matrix products in a graph", use.dtype, products_in_a_graph));
  }
  for (const Variant& variant : use.variants) {
    families.push_back(attention_family(variant, variant.name(), use));
    if (internal::schedule_of(variant).steps > 0)  // any p but the usual one has kernels of its own
      families.push_back(attention_family(variant.with("p", 6), variant.name() + " as it warms up", use));
  }
  return families;
}

}  // namespace tacet::apps
