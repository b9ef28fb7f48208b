// "Attention as an Adaptive Filter": tokens as noisy measurements of a linear system.
#include "apps/lab/reproduce/study.h"
#include "apps/report/plot.h"
#include "engine/check.h"

namespace tacet::apps {
namespace {

void tracking_claims(Study& study) {
  const std::string afa = "afa:output=predict";
  const Json result =
      study.compare("track", {afa + "," + afa + ":form=recursive,sm_rope,sm", {.task = "track"}});
  for (const std::string& name : {afa, afa + ":form=recursive"}) {
    study.claim(fmt::format("track: {} nears the Kalman filter", name == afa ? "afa" : "recursive afa"),
                "yes", against(seeds_of(result, name, "error"), seeds_of(result, name, "kalman_error")),
                holds_if(seed_mean(seeds_of(result, name, "error_ratio")) <= 1.4));
  }
  const BySeed ours = seeds_of(result, afa, "error"), rotary = seeds_of(result, "sm_rope", "error");
  study.claim_lower("track: afa beats sm_rope", "yes", ours, rotary);
}

void outlier_claims(Study& study) {
  const std::string stem = "afa:output=predict:weight=";
  const Json result =
      study.compare("outliers", {stem + "student,gauss,none", {.task = "track", .outliers = 0.1}});
  const auto error = [&](const char* weight) { return seeds_of(result, stem + weight, "error"); };
  const BySeed robust = error("student");
  study.claim_lower("outliers: student weights beat gauss", "yes", robust, error("gauss"));
  study.claim_lower("outliers: student weights beat none", "yes", robust, error("none"));
  study.claim_lower("outliers: student weights beat the Kalman filter", "yes", robust,
                    seeds_of(result, stem + "student", "kalman_error"));
}

void length_claims(Study& study) {
  TrainFlags model = study.language_model("wiki");
  const Index length = model.length.value_or(512);
  model.length = length;
  const Json result = study.compare("text", {"sm_rope,afa", model});
  const Words eval{"eval", "--length",
                   fmt::format("{},{},{},{}", length, 2 * length, 4 * length, 8 * length)};
  const Answers afa = study.on_each_run(result, "afa", eval);
  const Answers rotary = study.on_each_run(result, "sm_rope", eval);
  const auto perplexity = [](const Answers& answers, int doublings) {
    return picked(answers, fmt::format("/rows/{}/perplexity", doublings));
  };
  study.claim(
      "text: within 2% of sm_rope at the trained length", "27.5 against 27.9",
      against(perplexity(afa, 0), perplexity(rotary, 0)),
      is_no_higher(perplexity(afa, 0), perplexity(rotary, 0), 0.02 * seed_mean(perplexity(rotary, 0))),
      {"sm_rope"});
  study.claim_lower("text: better at 8 times that length", "37 against 202", perplexity(afa, 3),
                    perplexity(rotary, 3));

  LinePlot plot{.title = fmt::format("Trained at length {}", length),
                .x_label = "length",
                .y_label = "perplexity",
                .log_x = true};
  for (const auto* answers : {&rotary, &afa}) {
    Series& line = plot.series.emplace_back(
        Series{.name = answers == &afa ? "afa" : "sm_rope", .mark = Series::Mark::both});
    for (int doublings = 0; doublings <= 3; ++doublings) {
      line.x.push_back(static_cast<double>(length << doublings));
      line.y.push_back(seed_mean(perplexity(*answers, doublings)));
    }
  }
  study.figure(plot);
}

}  // namespace

void reproduce_afa(Study& study) {
  tracking_claims(study);
  outlier_claims(study);
  length_claims(study);
  study.limit("Out of reach: the paper's perplexities are those of a far larger model on WikiText-103.");
}

}  // namespace tacet::apps
