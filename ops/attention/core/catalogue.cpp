#include "ops/attention/core/catalogue.h"

#include "kernels/math/rule_table.h"

namespace tacet::internal {
namespace {

template <class... Bases>
std::vector<BaseEntry> describe_bases(kernels::List<Bases...>) {
  return {{std::string(Bases::name), std::string(Bases::summary), std::string(Bases::learned),
           Bases::takes_presence, Bases::normalises_output}...,
          {"afa", "Adaptive Filter Attention: tokens as noisy measurements of a linear system"}};
}

template <class... Bases>
void add_options_of_bases(kernels::List<Bases...>, std::vector<OptionEntry>& options) {
  const auto add = [&](std::string_view base, std::span<const kernels::BaseOption> own) {
    for (const kernels::BaseOption& o : own) {
      options.push_back(
          {std::string(o.name), {std::string(base)}, std::string(o.summary), {}, o.preset, o.low, o.high});
    }
  };
  (add(Bases::name, Bases::options), ...);
}

std::vector<OptionEntry> describe_options() {
  std::vector<std::string> scored, per_head{"tau"};
  for (const BaseEntry& base : base_entries()) {
    if (base.name != "afa") scored.push_back(base.name);
    if (!base.learned.empty()) per_head.push_back(base.name);
  }
  std::vector<OptionEntry> options{{"gain", scored, "multiplies every score", {}, 1, 1e-6, 1e6}};
  add_options_of_bases(kernels::Bases{}, options);
  options.insert(
      options.end(),
      {
          {"warm", {"pn"}, "in a model: steps over which p rises from 2", {}, 0, 0, 1e9, true},
          {"per", per_head, "one learned value for each", {"layer", "head"}},
          {"start", {"tau"}, "in a model: the first value of tau", {}, 0, -1e6, 1e6},
          {"taps", {"fir"}, "how many keys are blended", {}, 7, 1, 4096, true},
          {"sigma", {"fir"}, "the width of the blend", {}, 2, 1e-3, 1e6},
          {"shape", {"fourier"}, "the response over frequency", {"gauss", "hat", "dc", "nyquist"}},
          {"band", {"fourier"}, "the Gaussian's width, in bins", {}, 2, 1e-3, 1e6},
          {"norm", {"fourier"}, "what the response is divided by", {"l1", "l2"}},
          {"scales", {"fourier"}, "how many bands, an octave apart", {}, 1, 1, 16, true},
          {"period", {"fourier"}, "in a model: the first band's period at the start", {}, 64, 1e-3, 1e9},
          {"floor",
           {"o"},
           "in a model: the squared length at which presence is a half",
           {},
           1e-6,
           1e-30,
           1e6},
          {"closure", {"o"}, "in a model: what a zero token is kept out of", {"all", "attention"}},
          {"strength", {"xsa"}, "how much of the own value is removed", {"fixed", "learned"}},
          {"form", {"afa"}, "the noise model", {"isotropic", "tensor", "radial", "recursive"}},
          {"weight", {"afa"}, "how a surprising key is discounted", {"student", "gauss", "none"}},
          {"kappa", {"afa"}, "the exponent of the student weight; 0: (nu + d)/d", {}, 0, 0, 1e6},
          {"output", {"afa"}, "what the head returns", {"estimate", "innovation", "predict"}},
          {"dynamics", {"afa"}, "in a model: whether mu and omega train", {"fixed", "learned"}},
      });
  return options;
}

}  // namespace

const std::vector<BaseEntry>& base_entries() {
  static const std::vector<BaseEntry> entries = describe_bases(kernels::Bases{});
  return entries;
}

const std::vector<PartEntry>& part_entries() {
  static const std::vector<PartEntry> entries{
      {"fir", "smooths keys over the last few tokens", true},
      {"morlet", "filters queries and keys with a causal wavelet", true},
      {"fourier", "filters queries and keys over the whole window; reads the future", true},
      {"rope", "rotary positions"},
      {"c", "subtracts each row's mean score"},
      {"tau", "subtracts a learned threshold"},
      {"o", "OAttention: zero tokens are inert"},
      {"xsa", "removes the token's own value from its output"},
  };
  return entries;
}

const std::vector<OptionEntry>& option_entries() {
  static const std::vector<OptionEntry> entries = describe_options();
  return entries;
}

}  // namespace tacet::internal
