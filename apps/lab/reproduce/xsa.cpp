// "Exclusive Self Attention": a head's output loses its component along the token's own value.
#include "apps/lab/reproduce/study.h"
#include "engine/check.h"

namespace tacet::apps {
namespace {

void similarity_claim(Study& study, TrainFlags model) {
  if (!study.full()) model.layers = 4;
  const Answers inside = study.on_each_run(study.compare("depth", {"sm", model}), "sm", {"inspect"});
  const BySeed first = picked(inside, "/layers/0/own_cosine");
  const BySeed last =
      picked(inside, fmt::format("/layers/{}/own_cosine", inside.begin()->second["layers"].size() - 1));
  study.claim("cos(y, own v) is higher in the last layer than the first", "yes", against(last, first),
              is_lower(first, last));
}

void gain_claims(Study& study, TrainFlags model, const std::string& base) {
  const auto usual = static_cast<double>(model.length.value_or(256));
  model.length.reset();
  const Json result =
      study.compare(base, {fmt::format("{0},{0}_xsa", base), model, {{"--length", {usual / 2, usual * 2}}}});
  const auto loss = [&](const std::string& name, double length) {
    return seeds_of(result, fmt::format("{} length={}", name, length), "best_valid_loss");
  };
  const auto gain = [&](double length) {
    return paired_differences(loss(base, length), loss(base + "_xsa", length));
  };
  for (const double length : {usual / 2, usual * 2}) {
    const BySeed with = loss(base + "_xsa", length), without = loss(base, length);
    study.claim_lower(fmt::format("{0}_xsa has a lower loss than {0} at length {1}", base, length),
                      "by thousandths", with, without);
  }
  study.claim(fmt::format("the gain over {} grows with length", base), "yes",
              against(gain(usual * 2), gain(usual / 2)), is_lower(gain(usual / 2), gain(usual * 2)));
}

}  // namespace

void reproduce_xsa(Study& study) {
  const TrainFlags model = study.language_model("char");
  similarity_claim(study, model);
  gain_claims(study, model, "sm");
  gain_claims(study, model, "sink");
  const Json timed = study.run({"bench", "step", "--preset", study.full() ? "char" : "tiny", "--attention",
                                "sm,sm_xsa", "--rounds", study.quick() ? "1" : "7"});
  const double cost = timed["rows"][1]["ratio"].get<double>() - 1;
  study.claim_of_code("xsa adds at most 5% to a step", "almost nothing", percent(cost), cost <= 0.05);
  study.limit("Out of reach: the paper's benchmarks, of models with billions of parameters.");
}

}  // namespace tacet::apps
