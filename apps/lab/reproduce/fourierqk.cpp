// "FourierQK": queries and keys filtered over the whole window. The filter reads the future, so every loss is
// also measured with the future hidden.
#include "apps/lab/compare/display.h"
#include "apps/lab/reproduce/study.h"
#include "engine/check.h"

namespace tacet::apps {
namespace {

constexpr const char* usual_fourier = "sm_fourier";

std::string fourier_with(const std::string& option) { return "sm_fourier:" + option; }

void shape_claims(Study& study, const Json& result) {
  const auto loss = [&](const std::string& name) { return seeds_of(result, name, "valid_loss"); };
  const BySeed softmax = loss("sm"), fourier = loss(usual_fourier), morlet = loss("sm_morlet");
  study.claim_lower("sm_fourier has a lower loss than sm", "0.32 against 1.47", fourier, softmax);
  const double gain = seed_mean(softmax) - seed_mean(fourier);
  study.claim("it gains about a nat", "1.15", format_figure(gain), holds_if(gain > 0.9));
  const BySeed hidden = seeds_of(result, usual_fourier, "hidden_future_loss");
  study.claim_lower("the gain stays when the future is hidden", not_in_paper, hidden, softmax);

  const BySeed dc = loss(fourier_with("shape=dc"));
  const BySeed nyquist = loss(fourier_with("shape=nyquist"));
  const BySeed hat = loss(fourier_with("shape=hat"));
  study.claim("shape=dc does harm", "2.02 against 1.47", against(dc, softmax), is_lower(softmax, dc));
  study.claim("shape=nyquist does harm", "1.81 against 1.47", against(nyquist, softmax),
              is_lower(softmax, nyquist));
  study.claim_lower("the hat beats the Gaussian", "yes", hat, fourier);
  const BySeed narrow = loss(fourier_with("band=0.5")), broad = loss(fourier_with("band=16"));
  study.claim("band=2 beats 0.5 and 16", "yes",
              against(fourier, narrow) + " and " + format_figure(seed_mean(broad)),
              both(is_lower(fourier, narrow), is_lower(fourier, broad)));
  study.claim("a causal filter, morlet, does not beat sm by 0.02", "yes", against(morlet, softmax),
              is_no_higher(softmax, morlet, 0.02), {"sm", "sm_morlet"});
}

/// The paper's test for leaks, against the truth, which `eval` finds by experiment.
void gap_claim(Study& study, const Json& result) {
  Words gaps;
  bool sorts_rightly = true;
  for (const char* name : {"sm", usual_fourier}) {
    const Answers answers = study.on_each_run(result, name, {"eval", "--gap"});
    const double gap = seed_mean(picked(answers, "/gap"));
    sorts_rightly = sorts_rightly && (gap > 4) != answers.begin()->second.contains("hidden_future_loss");
    gaps.push_back(fmt::format("{} {:.2f}", name, gap));
  }
  study.claim("a gap over 4 tells clean from leaking", "yes", listed(gaps), holds_if(sorts_rightly));
}

/// `values` go from the least spectral coverage to the most. `usual` is the option's default.
void coverage_claim(Study& study, const Json& result, const std::string& option,
                    const std::vector<double>& values, double usual) {
  const auto leak = [&](double value) {
    const std::string name =
        value == usual ? usual_fourier : fourier_with(fmt::format("{}={}", option, value));
    return paired_differences(seeds_of(result, name, "hidden_future_loss"),
                              seeds_of(result, name, "valid_loss"));
  };
  Series line{.x = values, .mark = Series::Mark::both};
  for (const double value : values) line.y.push_back(seed_mean(leak(value)));
  study.figure({"Leakage against " + option, option, "hidden_future_loss − valid_loss", {line}, true});
  study.claim(fmt::format("more leaks at {}={} than at {}", option, values.back(), values.front()), "yes",
              against(leak(values.back()), leak(values.front())),
              is_lower(leak(values.front()), leak(values.back())));
}

}  // namespace

void reproduce_fourierqk(Study& study) {
  const Json result =
      study.compare("text", {"sm,sm_morlet,sm_fourier,sm_fourier:shape=dc,nyquist,hat,sm_fourier:band=0.5,16,"
                             "sm_fourier:period=8,sm_fourier:scales=4",
                             study.language_model("spectral")});
  shape_claims(study, result);
  gap_claim(study, result);
  coverage_claim(study, result, "band", {0.5, 2, 16}, 2);
  coverage_claim(study, result, "period", {64, 8}, 64);
  coverage_claim(study, result, "scales", {1, 4}, 1);
}

}  // namespace tacet::apps
