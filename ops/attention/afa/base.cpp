// `afa` as a word of the catalogue: its options, its learned tensors and their start values.
#include <cmath>

#include "ops/attention/afa/afa.h"
#include "ops/attention/core/catalogue.h"
#include "ops/elementwise.h"

namespace tacet::internal {
namespace {

using Domain = LearnedTensor::Domain;

/// A model stores it as the inverse of softplus, so that training keeps it positive.
LearnedTensor kept_positive(LearnedTensor tensor, const std::function<double(Index head)>& first_value) {
  tensor.from_stored = softplus;
  tensor.start = [first_value](Index head, Index) {
    const double value = std::max(first_value(head), 1e-6);
    return value + std::log(-std::expm1(-value));
  };
  return tensor;
}

/// The frequencies come in ± pairs and are dealt to the heads in groups, slowest first. A head forgets in
/// proportion to its top speed, except that the slowest quarter never forget.
struct FirstDynamics {
  Index heads;
  Index speeds;  // of one head

  double speed(Index head, Index place) const {
    const auto from_fastest = static_cast<double>((heads - head) * speeds - 1 - place);
    return std::pow(10000.0, -from_fastest / static_cast<double>(heads * speeds));
  }
  double omega(Index head, Index channel) const {
    return (channel % 2 == 0 ? 1 : -1) * speed(head, channel / 2);
  }
  double mu(Index head) const { return head >= heads / 4 ? 0.05 * speed(head, speeds - 1) : 0.0; }
};

LearnedTensor decay_rate(const Shape& shape, const FirstDynamics& first, bool trains) {
  LearnedTensor mu{.name = "mu", .shape = shape, .domain = Domain::not_negative, .ordinary = {0.001, 0.1}};
  if (trains) return kept_positive(mu, [first](Index head) { return first.mu(head); });
  // A fixed μ is stored bare, so that it can be exactly 0. Its own name keeps it from being read as a learned
  // one.
  mu.start = [first](Index head, Index) { return first.mu(head); };
  mu.trains = false;
  mu.stored_name = "fixed_mu";
  return mu;
}

std::vector<LearnedTensor> afa_tensors(const Variant& variant, const HeadSizes& sizes) {
  const std::string form = variant.word("form");
  const bool learns_dynamics = variant.word("dynamics") == "learned";
  const Index channels = sizes.width / 2;
  const auto width = static_cast<double>(sizes.width);
  const FirstDynamics first{sizes.heads, (sizes.width + 2) / 4};
  const Shape by_head{sizes.heads};
  const Shape by_channel{sizes.heads, channels};
  const Shape by_softmax = form == "tensor" ? by_channel : form == "radial" ? Shape{sizes.heads, 2} : by_head;

  const auto noise = [&](const char* name) {
    return LearnedTensor{
        .name = name, .shape = by_softmax, .domain = Domain::not_negative, .ordinary = {0.2, 1.5}};
  };
  const auto softplus_of_one = [](Index) { return 1.31; };
  std::vector<LearnedTensor> tensors{
      decay_rate(form == "tensor" ? by_channel : by_head, first, learns_dynamics),
      kept_positive(noise("process"), [first](Index head) { return 0.2 * first.mu(head) + 1e-6; }),
      kept_positive(noise("key_noise"), softplus_of_one),
      kept_positive(noise("query_noise"), softplus_of_one),
      kept_positive(
          {.name = "nu", .shape = by_head, .domain = Domain::positive, .ordinary = {width, 3 * width}},
          [channels](Index) { return 4.0 * static_cast<double>(channels) + 2; }),
      kept_positive({.name = "beta", .shape = by_head, .ordinary = {0.7, 1.5}}, softplus_of_one),
      {.name = "omega",
       .shape = by_channel,
       .ordinary = {-1, 1},
       .start = [first](Index head, Index channel) { return first.omega(head, channel); },
       .trains = learns_dynamics}};
  if (variant.word("output") == "predict")
    tensors.push_back({.name = "mix", .shape = by_head, .ordinary = {0.2, 0.9}, .from_stored = sigmoid});
  return tensors;
}

bool goes_with_afa(const Part& part) {
  return !part.filters_queries && !part.rotates && !part.on_scores && !part.reads_presence;
}

void check_parts_of_afa(const Variant& variant) {
  std::vector<std::string> able;
  for (const Part& part : all_parts()) {
    if (goes_with_afa(part)) able.push_back(part.name);
  }
  for (const Part& part : all_parts()) {
    require(!variant.has(part.name) || goes_with_afa(part),
            "attention '{}': afa has its own scores and positions, so it takes only the parts {}; drop '{}'",
            variant.name(), listed(able, " and "), part.name);
  }
}

}  // namespace

Base describe_afa() {
  Base base{{"afa", "Adaptive Filter Attention: tokens as noisy measurements of a linear system"}};
  base.options = {
      {.name = "form",
       .summary = "the noise model",
       .choices = {"isotropic", "tensor", "radial", "recursive"}},
      {.name = "weight",
       .summary = "how a surprising key is discounted",
       .choices = {"student", "gauss", "none"}},
      {.name = "kappa", .summary = "the exponent of the student weight; 0: (nu + d)/d", .high = 1e6},
      {.name = "output",
       .summary = "what the head returns",
       .choices = {"estimate", "innovation", "predict"}},
      {.name = "dynamics",
       .summary = "whether mu and omega train",
       .choices = {"fixed", "learned"},
       .only_in_model = true}};
  base.rotates = true;
  base.own_positions = true;
  base.pairs_query_with_key = true;
  base.needs_equal_widths = true;
  base.check = check_parts_of_afa;
  base.learned = afa_tensors;
  base.attend = adaptive_filter_attention;
  base.masses = adaptive_filter_masses;
  return base;
}

}  // namespace tacet::internal
