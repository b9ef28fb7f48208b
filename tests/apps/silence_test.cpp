// Silence through the commands: eval, sample, inspect and the task mqar.
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>
#include <set>

#include "apps/lab/tasks/generators.h"
#include "engine/check.h"
#include "ops/tokens.h"
#include "tests/support/small_training.h"

namespace tacet::testing {

TEST_CASE_METHOD(SmallTraining, "eval writes a row for each token, and sample agrees with it", "[silence]") {
  run_tacet_json(train("--attention sm/pn_fir_tau --out @run"));
  const apps::Json drawn = run_tacet_json(words("sample @run --prompt 3 --tokens 1 --temperature 0"));
  write("short.txt", "3" + drawn["text"].get<std::string>());
  run_tacet_json(words("eval @run --data @short.txt --per-token @tokens.csv"));
  const std::string table = read("tokens.csv");
  CHECK(table.starts_with("token,id,loss,entropy,correct,mass_0_0,mass_0_1,mass_1_0,mass_1_1\n"));
  const std::vector<std::string> cells = split(table, ',');
  REQUIRE(cells.size() == 17);
  CHECK(std::stod(cells[10]) == Approx(-drawn["logprobs"][0].get<double>()).epsilon(1e-4));
  CHECK(cells[12] == "1");
  CHECK(std::stod(cells[15]) == Approx(drawn["mass"][0][1][0].get<double>()).margin(1e-5));
  CHECK(drawn["mass"][0][0][1].get<double>() == Approx(1));

  CHECK(run_tacet(words("eval @run --per-token @text.txt")).refused("something else"));
  CHECK(run_tacet(words("eval @run --per-token @tokens.csv --length 4,8")).refused("one --length"));
  CHECK(read("tokens.csv") == table);
}

TEST_CASE_METHOD(SmallTraining, "softmax's mass tells a probe nothing", "[silence]") {
  run_tacet_json(train("--steps 60 --out @run"));
  const apps::Json found = run_tacet_json(words("eval @run --data @text.txt --calibration"));
  CHECK(found["auroc_mass"] == 0.5);
  CHECK(found["auroc_confidence"] > 0.7);
  CHECK(found["auroc_both"].get<double>() == Approx(found["auroc_confidence"].get<double>()));
}

TEST_CASE_METHOD(SmallTraining, "inspect shades the text only for heads that fall silent", "[silence]") {
  run_tacet_json(train("--attention sm/pn_fir_tau --out @run"));
  run_tacet_json(words("inspect @run"));
  const std::string page = read("run/inspect.html");
  CHECK(page.find("the more silent") > page.find("Layer 1: pn_fir_tau"));
  CHECK_THAT(page, Catch::Contains("the more silent") && Catch::Contains(">hidden</text>"));
  CHECK_THAT(split(read("run/inspect-figures/layer-0-head-1.csv"), '\n').at(1), Catch::EndsWith(",1,,,,,,,"));
}

TEST_CASE_METHOD(SmallTraining, "train logs as it goes, and writes a report beside none of the user's",
                 "[silence]") {
  run_tacet_json(train("--attention pn_tau --steps 20 --out @run"));
  const std::vector<std::string> lines = split(read("run/log.jsonl"), '\n');
  REQUIRE(lines.size() == 3);
  const apps::Json last = apps::Json::parse(lines[1]);
  CHECK(last["step"] == 20);
  CHECK(last["gradient_norm"] > 0);
  CHECK(last["learned"]["tau"]["1"].get<double>() ==
        Approx(run_tacet_json(words("inspect @run --weights latest"))["layers"][1]["heads"][0]["tau"]
                   .get<double>()));
  CHECK_THAT(read("run/report.html"), Catch::Contains("After 20 steps") && Catch::Contains("Learned tau"));

  write("run/report.html", "mine");
  CHECK_THAT(run_tacet(train("--out @run --force")).err, Catch::Contains("not Tacet's"));
  CHECK(read("run/report.html") == "mine");
}

TEST_CASE("mqar asks each key once, near ones more often, and absent ones at their share", "[silence]") {
  constexpr Index count = 2000, length = 24, pairs = 3;
  Random random(0);
  const Batch batch = apps::mqar_batch({32, length, pairs, 0.25}, random, count);
  const std::vector<Index> ids = batch.ids.values<Index>(), targets = batch.targets.values<Index>();
  std::vector<double> asked_at(length);
  double absent = 0;
  Index wrong = 0;
  for (Index start = 0; start < count * length; start += length) {
    std::map<Index, Index> value_of;
    for (Index t = start; t < start + 2 * pairs; t += 2) {
      wrong += ids[t] < 1 || ids[t] > 15 || ids[t + 1] < 16 || targets[t] != null_token ? 1 : 0;
      value_of[ids[t]] = ids[t + 1];
    }
    std::set<Index> asked;
    for (Index t = start + 2 * pairs; t < start + length; ++t) {
      wrong += (ids[t] == 0) != (targets[t] == null_token) ? 1 : 0;
      if (ids[t] == 0) continue;
      asked.insert(ids[t]);
      ++asked_at[t - start];
      absent += value_of.contains(ids[t]) ? 0 : 1;
      wrong += targets[t] != (value_of.contains(ids[t]) ? value_of[ids[t]] : 0) ? 1 : 0;
    }
    wrong += value_of.size() != pairs || asked.size() != pairs ? 1 : 0;
  }
  CHECK(wrong == 0);
  CHECK(absent / (count * pairs) == Approx(0.25).margin(0.02));
  CHECK(asked_at[6] > 3 * asked_at[22]);
  CHECK(asked_at[7] == 0);
}

TEST_CASE_METHOD(SmallTraining, "one layer with fir learns a small mqar, and resumes", "[silence]") {
  const std::string small =
      "train --task mqar --attention sm_fir --layers 1 --width 32 --length 8 --pairs 2 --vocabulary 16 "
      "--batch 32 --steps 500 --lr 1e-2 --threads 1";
  const apps::Json whole = run_tacet_json(words(small));
  CHECK(whole["accuracy"] > 0.95);
  CHECK(whole["hallucination"] == 1);
  CHECK(whole["auroc_mass"] == 0.5);
  run_tacet_json(words(small + " --out @run --stop-after 7"));
  CHECK(run_tacet(words(small + " --out @run --resume --norm rms")).refused("was started with"));
  CHECK(run_tacet_json(words(small + " --out @run --resume"))["train_loss"] == whole["train_loss"]);

  CHECK(run_tacet(words("train --task mqar --pairs 17")).refused("--pairs"));
  CHECK(run_tacet(words("train --task mqar --absent 1")).refused("--absent"));
  CHECK(run_tacet(words("train --task mqar --attention sm_fourier")).refused("reads the future"));
  CHECK(run_tacet(words("train --task recall --absent 0.5")).refused("--absent"));
}

}  // namespace tacet::testing
