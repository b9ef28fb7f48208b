// `survey`, and the studies that share its runs.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/lab/compare/plan.h"
#include "apps/lab/survey/costs.h"
#include "apps/lab/survey/show.h"
#include "apps/lab/survey/skills.h"
#include "engine/check.h"
#include "nn/train/presets.h"
#include "tests/support/program.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing::survey {
namespace {

using apps::Json;
using apps::Words;
using Catch::Contains;

Words quick_survey(const std::string& attention, const TempFolder& folder, const Words& more = {}) {
  return apps::joined({Words{"survey", "--quick", "--attention", attention, "--out", folder / "out"}, more});
}

std::size_t modern_cache(const std::string& attention) {
  ModelConfig model = find_preset("modern").recipe.model;
  model.vocabulary = 2;
  model.layers = 2;
  model.heads = 1;
  model.width = 8;
  model.attention = attention;
  return apps::cache_bytes(model);
}

Json measure(double mean, const std::string& verdict = "") {
  Json found{
      {"mean", mean}, {"low", mean - 0.01}, {"high", mean + 0.01}, {"seeds", {mean, mean}}, {"lr", 0.004}};
  if (!verdict.empty())
    found["difference"] = {{"mean", 0.5}, {"low", 0.25}, {"high", 0.75}, {"verdict", verdict}};
  return found;
}

TEST_CASE("softmax's cache is its keys and values, and a recurrence's is far smaller", "[survey]") {
  const std::size_t keys_and_values = std::size_t{2} * 4096 * 8 * sizeof(float);
  CHECK(modern_cache("sm") == 2 * keys_and_values);
  CHECK(modern_cache("gdn") == 2 * 8 * 8 * sizeof(float));
  CHECK(modern_cache("afa:form=recursive") < keys_and_values / 50);
  CHECK(modern_cache("afa:form=recursive/sm") == keys_and_values + modern_cache("afa:form=recursive") / 2);
}

TEST_CASE("a hybrid's layers go to every variant, in the tasks too", "[survey]") {
  const apps::StudyOptions options{.out = "unused"};
  const auto layers = [&](const char* skill, const Words& variants) {
    const auto rows = apps::plan_comparison(apps::skill_comparison(skill, variants, 1, options), {});
    return rows[0].config.recipe.model.layers;
  };
  CHECK(layers("parity", {"sm", "fox/sm"}) == 2);
  CHECK(layers("parity", {"sm", "fox/fox/fox/sm"}) == 4);
  CHECK(layers("text", {"sm", "fox/sm"}) == 4);
}

TEST_CASE("the survey's table, answer and picture show each verdict at its measure", "[survey]") {
  const Json costs{{"parameters", 10}, {"step_cost", 1.25}, {"cache_bytes", 16 << 20}, {"pending", 0}};
  Json result{{"rows", {costs, costs}}};
  for (const apps::Skill& skill : apps::skills()) {
    for (const std::string& name : {skill.name, skill.name + "_long"}) result["measures"].push_back(name);
  }
  result["rows"][0].update({{"attention", "sm"}, {"text", measure(1.8)}});
  result["rows"][1].update({{"attention", "<mine>"},
                            {"cache_bytes", 65536},
                            {"text", measure(1.9, "worse")},
                            {"copy", measure(0.5, "no clear difference")},
                            {"parity_long", measure(0.99, "better")}});
  const std::vector<Words> table = apps::survey_table(result);
  CHECK(table[1].back() == "16 MiB");
  CHECK(table[2] ==
        Words{"<mine>", "1.900-", "", "", "", "0.500 ", "", "", "", "", "0.990+", "1.25", "64 KiB"});
  CHECK(apps::survey_answer(result) == "<mine> against sm: better at parity_long; worse at text.");
  const apps::Figure picture = apps::survey_picture(result);
  CHECK_THAT(picture.svg, Contains("&lt;mine&gt;") && !Contains("<mine>") && !Contains("nan"));
  CHECK_THAT(picture.csv, Contains("<mine>,parity_long,0.99,0.98,1,2,0.004,0.5,0.25,0.75,better\n"));
  result["rows"].push_back(result["rows"][1]);
  result["rows"][2]["attention"] = "twin";
  CHECK(apps::survey_answer(result) == "<mine>, twin against sm: better at parity_long; worse at text.");
}

TEST_CASE("the survey refuses bad input before it writes anything", "[survey]") {
  const TempFolder folder;
  CHECK(run_tacet({"survey", "--out", folder / "out"}).refused("--attention"));
  CHECK(run_tacet(quick_survey("sm_fourier", folder)).refused("reads the future"));
  CHECK(run_tacet(quick_survey("fox", folder, {"--seeds", "0"})).refused("--seeds"));
  CHECK(run_tacet(quick_survey("fox", folder, {"--data", folder / "none.txt"})).refused("none.txt"));
  CHECK_FALSE(std::filesystem::exists(folder / "out"));
}

TEST_CASE("the survey replaces no file of the user's", "[survey]") {
  const std::string name = GENERATE("survey.svg", "results.tex", "report.html");
  const TempFolder folder;
  folder.write(name, "mine");
  CHECK(run_tacet({"survey", "--quick", "--attention", "sm", "--out", folder.path()}).refused(name));
  CHECK(folder.read(name) == "mine");
}

TEST_CASE("the survey's shards make up one table, whose runs other commands reuse", "[survey]") {
  const TempFolder folder;
  const Json half = run_tacet_json(quick_survey("alibi", folder, {"--shard", "0/2"}));
  CHECK(half["rows"][0]["pending"] == 0);
  CHECK(half["rows"][1]["pending"] == 5);
  CHECK_THAT(half["notes"].dump(),
             Contains("Not finished yet: in text, alibi") && Contains("; in parity, alibi"));
  CHECK_THAT(half["answer"], Contains("still to be trained"));

  const Json whole = run_tacet_json(quick_survey("alibi", folder, {"--shard", "1/2"}));
  const Json& row = whole["rows"][1];
  REQUIRE(whole["measures"].size() == 10);
  for (const std::string name : whole["measures"]) {
    INFO(name);
    CHECK(whole["rows"][0].at(name) == half["rows"][0].at(name));
    CHECK(row.at(name).contains("difference"));
  }
  const Json& compared = whole["comparisons"];
  CHECK(row["text_long"]["seeds"] == compared["text"]["rows"][1].at("loss_at_64")["seeds"]);
  CHECK(row["copy_long"]["seeds"] == compared["copy"]["rows"][1].at("accuracy_long")["seeds"]);
  CHECK(row["copy"]["lr"] == compared["copy"]["rows"][1].at("lr"));
  CHECK(whole["rows"][0]["step_cost"] == 1);
  CHECK_THAT(folder.read("out/results.tex"),
             Contains("\nalibi & " + whole["table"][2][1].get<std::string>()));
  CHECK_THAT(folder.read("out/report.html"), Contains(folder.read("out/survey.svg")));

  const Outcome league = run_tacet({"reproduce", "league", "--quick", "--attention", "alibi", "--out",
                                    folder / "league", "--runs", folder / "out"});
  CHECK_THAT(league.err, Contains("nothing to train (skipping 2") && !Contains("done in"));
}

TEST_CASE("published and rivals train only what their claims name", "[survey][.slow]") {
  const TempFolder folder;
  const auto study = [&](const char* name) {
    return run_tacet_json({"reproduce", name, "--quick", "--out", folder / name, "--runs", folder / "runs"});
  };
  const Json published = study("published");
  CHECK(published["tally"]["undecided"] == 14);
  CHECK(published["claims"][13]["claim"] == "parity_long: gdn:top=2 beats gdn");
  CHECK(published["comparisons"]["parity"]["rows"].size() == 2);
  CHECK_FALSE(std::filesystem::exists(folder / "runs/flipflop"));
  CHECK(study("rivals")["tally"]["undecided"] == 15);
}

}  // namespace
}  // namespace tacet::testing::survey
