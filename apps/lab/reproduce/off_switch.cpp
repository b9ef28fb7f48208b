// "Attention with a Calibrated Off Switch": power norm, its gate, a learned threshold, and filtered keys.
#include <algorithm>
#include <cmath>

#include "apps/lab/reproduce/study.h"
#include "apps/report/plot.h"
#include "engine/check.h"
#include "nn/train/presets.h"

namespace tacet::apps {
namespace {

void claim_accuracy(Study& study, const std::string& what, double published, double ours) {
  const double slack = published == 1 ? 0.01 : 0.05;
  study.claim(what, percent(published), percent(ours), holds_if(std::abs(ours - published) <= slack));
}

void recall_claims(Study& study) {
  const Json result = study.compare("recall", {"sm,sm_fir,pn_fir_tau", {.task = "recall"}});
  claim_accuracy(study, "recall: sm", 0.445, seed_mean(seeds_of(result, "sm", "accuracy")));
  for (const std::string name : {"sm_fir", "pn_fir_tau"})
    claim_accuracy(study, "recall: " + name, 1, seed_mean(seeds_of(result, name, "accuracy")));
}

void decoy_claims(Study& study) {
  const Json result = study.compare("decoy", {"sm,sm_fir,pn_fir,pn_fir_c,pn_fir_tau", {.task = "decoy"}});
  for (const std::string name : {"sm_fir", "pn_fir_tau"}) {
    double worst = 1;
    for (const char* metric : {"decoy_0.05", "decoy_0.2", "decoy_0.5", "decoy_1"})
      worst = std::min(worst, seed_mean(seeds_of(result, name, metric)));
    claim_accuracy(study, "decoy: " + name + ", at its worst ε", 1, worst);
  }
  const BySeed right = seeds_of(result, "pn_fir", "accuracy"), dead = seeds_of(result, "pn_fir", "dead_rows");
  study.claim("decoy: rows of pn_fir die", "64%, 45% dead",
              fmt::format("{}, {} dead", percent(right), percent(dead)),
              holds_if(seed_mean(right) < 0.95 && seed_mean(dead) > 0.1));
}

void abstain_claims(Study& study) {
  const std::string warm_start = "pn_fir_tau:start=-1:warm=1200";
  const Json result = study.compare(
      "abstain", {"sm_fir,sparsemax_fir,entmax_fir:gain=2,sink_fir,pn_fir_c,pn_fir_tau," + warm_start,
                  {.task = "abstain"}});
  for (const std::string name : {"sm_fir", "sparsemax_fir", "entmax_fir:gain=2"}) {
    const BySeed wrong = seeds_of(result, name, "hallucination");
    study.claim("abstain: " + name + " hallucinates", "27–34%", percent(wrong),
                holds_if(seed_mean(wrong) > 0.22 && seed_mean(wrong) < 0.39), {name});
  }
  const auto claim_leak = [&](const std::string& name, const char* published, double least, double most) {
    const double mass = seed_mean(seeds_of(result, name, "mass_unanswerable"));
    study.claim("abstain: mass leaked by " + name, published, fmt::format("{:.4f}", mass),
                holds_if(mass >= least && mass <= most), {name});
  };
  claim_leak("sink_fir", "0.100", 0.05, 0.15);
  claim_leak("pn_fir_c", "it leaks", 0.1, 1);
  claim_leak("pn_fir_tau", "0.002", 0, 0.01);
  for (const std::string& name : {std::string("pn_fir_tau"), warm_start}) {
    const BySeed right = seeds_of(result, name, "accuracy"), wrong = seeds_of(result, name, "hallucination");
    study.claim(name == warm_start ? "abstain: no errors, with our start and warm"
                                   : "abstain: pn_fir_tau makes no errors",
                name == warm_start ? not_in_paper : "100%, 0% hallucinated",
                fmt::format("{}, {} hallucinated", percent(right), percent(wrong)),
                holds_if(seed_mean(right) >= 0.99 && seed_mean(wrong) <= 0.01));
  }
}

/// The paper leaves this sweep as future work. Its own setting comes first, as the baseline.
void sweep_power_and_width(Study& study) {
  Comparison sweep{"pn_fir_tau:p=10,4,2:sigma=2,1,4", {.task = "abstain"}};
  if (!study.full()) {
    sweep.train.steps = 500;
    study.limit("The sweep over p and σ has a quarter of abstain's steps.");
  }
  const Json result = study.compare("p-and-sigma", sweep);
  const auto accuracy = [&](int p, int sigma) {
    return seeds_of(result, fmt::format("pn_fir_tau:p={}:sigma={}", p, sigma), "accuracy");
  };
  LinePlot plot{"pn_fir_tau on abstain", "p", "accuracy"};
  const std::pair<int, int> papers{10, 2};
  std::pair<int, int> best{2, 1};  // of the other eight
  for (const int sigma : {1, 2, 4}) {
    Series& line =
        plot.series.emplace_back(Series{.name = fmt::format("σ = {}", sigma), .mark = Series::Mark::both});
    for (const int p : {2, 4, 10}) {
      line.x.push_back(p);
      line.y.push_back(seed_mean(accuracy(p, sigma)));
      if (std::pair(p, sigma) != papers && line.y.back() > seed_mean(accuracy(best.first, best.second)))
        best = {p, sigma};
    }
  }
  study.figure(plot);
  const BySeed usual = accuracy(10, 2), top = accuracy(best.first, best.second);
  study.claim("abstain: p = 10, σ = 2 is the best of nine", not_in_paper,
              fmt::format("{}; p = {}, σ = {}: {}", percent(usual), best.first, best.second, percent(top)),
              is_lower(top, usual, Metric::Scale::share));
}

void depth_claims(Study& study) {
  const Json result = study.compare("depth", {"sm,sm_fir", {.task = "mqar"}, {{"--layers", {1.0, 2.0}}}});
  const BySeed filtered = seeds_of(result, "sm_fir layers=1", "accuracy");
  const BySeed one = seeds_of(result, "sm layers=1", "accuracy");
  const BySeed two = seeds_of(result, "sm layers=2", "accuracy");
  study.claim("mqar: one layer does it with fir, not without", "yes",
              fmt::format("{} against {}", percent(filtered), percent(one)),
              holds_if(seed_mean(filtered) > 0.9 && seed_mean(one) < 0.6));
  study.claim("mqar: two layers of sm do it", "yes", percent(two), holds_if(seed_mean(two) > 0.9));
}

/// The mean over the layers, for each run.
BySeed over_layers(const Answers& inspections, const char* key) {
  BySeed values;
  for (const auto& [seed, inspection] : inspections) {
    const Json& layers = inspection["layers"];
    for (const Json& layer : layers)
      values[seed] += layer.at(key).get<double>() / static_cast<double>(layers.size());
  }
  return values;
}

void language_claims(Study& study) {
  const TrainFlags model = study.language_model("wiki");
  const Recipe recipe = model.applied_to(find_preset(model.preset.value()).recipe);
  const std::string ours = "pn_fir_tau";
  const std::string warm_start =
      fmt::format("pn_fir_tau:start=-1:warm={}", std::min<Index>(1200, recipe.optimiser.steps * 3 / 5));
  const Json result = study.compare("text", {"sm,pn_fir_tau," + warm_start, model});
  const char* split = result["rows"][0].contains("test_loss") ? "test_loss" : "best_valid_loss";
  const auto perplexity = [&](const std::string& name) {
    BySeed values = seeds_of(result, name, split);
    for (auto& entry : values) entry.second = std::exp(entry.second);
    return values;
  };
  const auto claim_lower = [&](const char* what, const char* published, const BySeed& a, const BySeed& b) {
    study.claim_lower(what, published, a, b, {"sm", ours});
  };
  claim_lower("text: perplexity, pn_fir_tau below sm", "114.80 against 117.13", perplexity(ours),
              perplexity("sm"));
  claim_lower("text: our start and warm lower it further", not_in_paper, perplexity(warm_start),
              perplexity(ours));

  const Answers inside = study.on_each_run(result, ours, {"inspect"});
  const Answers softmax = study.on_each_run(result, "sm", {"inspect"});
  claim_lower("text: less mass on the first token", "0.0031 against 0.0177",
              over_layers(inside, "first_token_mass"), over_layers(softmax, "first_token_mass"));
  claim_lower("text: fewer outliers (kurtosis)", "yes", over_layers(inside, "kurtosis"),
              over_layers(softmax, "kurtosis"));
  const auto harm = [&](const std::string& name, const Words& eval) {
    return paired_differences(picked(study.on_each_run(result, name, eval), "/loss"),
                              seeds_of(result, name, "best_valid_loss"));
  };
  const Words rounded{"eval", "--int8"};
  const Words windowed{"eval", "--window", std::to_string(recipe.model.length / 2)};
  claim_lower("text: less loss from 8-bit activations", "yes", harm(ours, rounded), harm("sm", rounded));
  claim_lower("text: less loss from dropping early keys", "softmax collapses", harm(ours, windowed),
              harm("sm", windowed));

  if (!study.full()) return study.limit("The run at width 256 and length 512 needs --full.");
  Comparison large{"sm,pn_fir_tau", model};
  large.train.width = 256;
  large.train.length = 512;
  const Json larger = study.compare("wide-text", large);
  const BySeed loss = seeds_of(larger, ours, "best_valid_loss");
  const BySeed baseline = seeds_of(larger, "sm", "best_valid_loss");
  const bool has_collapsed = loss.size() < baseline.size();  // which is what the paper denies
  study.claim("text: within 0.1 of sm at width 256, length 512", "yes", against(loss, baseline),
              has_collapsed ? holds_if(false) : is_no_higher(loss, baseline, 0.1), {"sm"});
}

void speed_claims(Study& study) {
  study.limit(
      "Speed is measured against Tacet's own unfused attention, on this machine; the paper used eager "
      "PyTorch on a GPU.");
  const auto bench = [&](const Words& what, const Words& more) {
    Words words = joined({what, more});
    if (!study.full()) words.insert(words.end(), {"--rounds", study.quick() ? "1" : "3"});
    return study.run(words);
  };
  Words step{"bench", "step", "--preset", study.quick() ? "tiny" : "wiki"};
  if (!study.full()) step.insert(step.end(), {"--batch", "2"});
  const Json fused = bench(step, {"--attention", "pn_tau,pn_fir_tau"})["rows"][1];
  const Json plain = bench(step, {"--attention", "sm", "--plain"});
  const double saved = 1 - fused["ms"].get<double>() / plain["ms"].get<double>();
  const double filter = fused["ratio"].get<double>() - 1;
  study.claim_of_code("a step is shorter than unfused softmax's", "by 22–32%", "by " + percent(saved),
                      saved >= 0.22);
  study.claim_of_code("fir adds at most 5% to a step", "1.5%", percent(filter), filter <= 0.05);

  const Words call{"bench",       "attention",
                   "--attention", "pn_fir_tau",
                   "--shape",     study.full() ? "paper1k" : study.quick() ? "1,1,64,16" : "1,4,1024,16"};
  const Json tiled = bench(call, {}), whole = bench(call, {"--plain"});
  const auto claim_ratio = [&](const char* what, const char* key, double published) {
    const double ratio = whole[key].get<double>() / tiled[key].get<double>();
    study.claim_of_code(what, fmt::format("{:.1f} times", published), fmt::format("{:.1f} times", ratio),
                        ratio >= published);
  };
  claim_ratio("fused attention at T = 1,024 saves as much memory", "peak_mib", 1887.0 / 109);
  claim_ratio("fused attention at T = 1,024 gains as much speed", "ms", 21.7);
}

}  // namespace

void reproduce_off_switch(Study& study) {
  recall_claims(study);
  decoy_claims(study);
  abstain_claims(study);
  depth_claims(study);
  study.set_scaled_down(!study.full());
  sweep_power_and_width(study);
  speed_claims(study);
  language_claims(study);
}

}  // namespace tacet::apps
