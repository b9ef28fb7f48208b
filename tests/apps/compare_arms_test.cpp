// What `tacet compare` sets against what, how it finds rates, and what it writes for a paper.
#include <algorithm>
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/lab/compare/arms.h"
#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/runs/run_folder.h"
#include "tests/support/small_training.h"

namespace tacet::testing::arms {
namespace {

using apps::Json;
using apps::Words;
using Catch::Contains;

struct Arms : SmallTraining {
  const std::string model = " --data @text.txt --heads 1 --length 8 --batch 4 --threads 1 ";

  /// On a model that trains in an instant.
  Words compare(const std::string& more, const Words& arms = {}) const {
    const std::string size = more.find("--size") == std::string::npos ? "--layers 1 --width 8 " : "";
    Words line = words("compare --out @out" + model + size + more);
    for (const std::string& arm : arms) line.insert(line.end(), {"--arm", arm});
    return line;
  }

  /// The lines of a figure's numbers, without the header.
  std::vector<Words> figure(const std::string& name) const {
    std::vector<Words> lines;
    for (const std::string& line : split(read("out/report-figures/" + name + ".csv"), '\n'))
      lines.push_back(split(line, ','));
    return {lines.begin() + 1, lines.end() - 1};
  }

  /// Rewrites how a run of the search ended, so that a test can steer the search.
  static void set_outcome(const Json& tried, const Json& outcome) {
    internal::write_file(tried["run"].get<std::string>() + "/outcome.json", outcome.dump());
  }
};

/// Each row as "LABEL < its baseline's".
Words pairings(const apps::Comparison& comparison) {
  const std::vector<apps::RowRequest> rows = apps::requested_rows(comparison);
  Words found;
  for (const apps::RowRequest& row : rows) found.push_back(row.label + " < " + rows[row.baseline].label);
  return found;
}

TEST_CASE("a row is judged against the first arm at its setting", "[compare]") {
  const apps::Sweep windows{"--window", {0.0, 4.0}}, sizes{"--size", {"1x8", "2x16"}};
  CHECK(pairings({"sm,pn", {}, {windows}}) == Words{"sm window=0 < sm window=0", "pn window=0 < sm window=0",
                                                    "sm window=4 < sm window=4",
                                                    "pn window=4 < sm window=4"});
  CHECK(pairings({"pn", {}, {windows}}) == Words{"pn window=0 < pn window=0", "pn window=4 < pn window=0"});
  CHECK(pairings({"", {}, {sizes}}) == Words{"sm size=1x8 < sm size=1x8", "sm size=2x16 < sm size=1x8"});
  CHECK(pairings({"sm", {}, {sizes, windows}}).back() == "sm size=2x16 window=4 < sm size=2x16 window=0");
  CHECK(pairings({.arms = {"plain:", " pn:p=4 : --attention pn:p=4"}}) ==
        Words{"plain < plain", "pn:p=4 < plain"});
}

TEST_CASE_METHOD(Arms, "arms of different types are said to be so", "[compare]") {
  const Json mixed =
      run_tacet_json(compare("--steps 6 --seeds 2", {"old:", "same: --window 2", "new: --dtype bf16"}));
  CHECK_THAT(mixed["notes"][0], Contains("type differs from the baseline's: new (bf16)."));
  CHECK(mixed["rows"][2]["valid_loss"]["seeds"] != mixed["rows"][0]["valid_loss"]["seeds"]);
  const std::filesystem::path report = mixed["report"].get<std::string>();
  for (const char* file : {"results.csv", "results.tex"})
    CHECK_THAT(internal::read_file(report.parent_path() / file), Contains("f32") && Contains("bf16"));

  const Json swept = run_tacet_json(compare("--steps 6 --seeds 2 --dtype f32,bf16"));
  CHECK(swept["rows"][1]["valid_loss"]["seeds"] == mixed["rows"][2]["valid_loss"]["seeds"]);
}

TEST_CASE_METHOD(Arms, "an arm is the command's flags with its own on top", "[compare]") {
  const Json result =
      run_tacet_json(compare("--steps 6 --seeds 2 --window 4 --attention sm_fir",
                             {"near:", "all: --window 0 --lr=0.01", "wide: --attention 'sm' --size 1x16"}));
  const Json& rows = result["rows"];
  const auto trained = [&](const std::string& flags) {
    return run_tacet_json(
        words("train --force --out @run --layers 1 --steps 6 --seed 1" + model + flags))["valid_loss"];
  };
  CHECK(rows[0]["valid_loss"]["seeds"][1] == trained("--width 8 --window 4 --attention sm_fir"));
  CHECK(rows[1]["valid_loss"]["seeds"][1] == trained("--width 8 --lr 0.01 --attention sm_fir"));
  CHECK(rows[2]["valid_loss"]["seeds"][1] == trained("--width 16 --window 4"));
  CHECK((rows[1]["label"] == "all" && rows[1]["baseline"] == "near" && rows[1]["lr"] == 0.01));
  CHECK((rows[1].contains("verdict") && !rows[0].contains("verdict")));
  CHECK_THAT(result["answer"], Contains("against near:"));
  CHECK_THAT(result["command"], Contains("--arm 'all: --window 0 --lr=0.01'"));
  CHECK_THAT(result["notes"][0], Contains("by over 2%: wide (+") && !Contains("all ("));
  CHECK(std::filesystem::exists(result["figure"].get<std::string>()));

  const Outcome swept = run_tacet(compare("--steps 6 --seeds 2 --attention sm_fir --window 4,2 --json"));
  CHECK_THAT(swept.err, Contains("2 to train (skipping 2"));
  CHECK(Json::parse(swept.out)["rows"][1].contains("verdict"));
  CHECK_THAT(Json::parse(swept.out)["answer"], Contains("against sm_fir window=4: sm_fir window=2 ("));
}

TEST_CASE_METHOD(Arms, "an arm that starts from a run keeps its attention", "[compare]") {
  run_tacet_json(words("train --out @run --layers 1 --width 8 --steps 2 --attention pn" + model));
  const Json rows =
      run_tacet_json(compare("--steps 2 --seeds 1", {"new:", "tuned: --from " + *this / "run"}))["rows"];
  CHECK((rows[0]["attention"] == "sm" && rows[1]["attention"] == "pn"));
}

TEST_CASE_METHOD(Arms, "arms that cannot be compared are refused before anything is written", "[compare]") {
  const auto refuses = [&](const std::string& more, const Words& arms, const std::string& cause) {
    const Outcome outcome = run_tacet(compare(more, arms));
    INFO(more << " " << listed(arms) << ": " << outcome.err);
    CHECK(outcome.refused(cause));
  };
  for (const char* arm : {"a", "--window 4", ": --window 4", "a --window 4", "a: window 4"})
    refuses("--steps 2", {arm}, "a label, a colon");
  refuses("--steps 2", {"a\x1b[2J:"}, "plain text");
  refuses("--steps 2", {"a: --windw 4"}, "--arm 'a': unknown flag '--windw'; did you mean '--window'");
  refuses("--steps 2", {"a: --seeds 4"}, "unknown flag '--seeds'");
  refuses("--steps 2", {"a: --lr 0.1,0.2"}, "--lr needs a number");
  refuses("--steps 2", {"a:", "a: --window 4"}, "--arm names 'a' twice");
  refuses("--steps 2", {"a:", "b: --window 0"}, "the same model");
  refuses("--steps 2", {"a:", "b: --tokenizer byte"}, "different tokens");
  refuses("--steps 2", {"a:", "b: --objective masked"}, "different tasks or objectives");
  refuses("--attention sm,pn", {"a:"}, "names one variant");
  refuses("--window 0,4", {"a: --window 2"}, "would undo");
  refuses("--size 1x8,1x16", {"a: --width 4"}, "would undo");
  refuses("--size 1x8 --layers 2", {"a:"}, "takes the place");
  for (const char* size : {"8", "1x8x2", "x8", "1.5x8"})
    refuses(std::string("--size 1x8,") + size, {}, "as in 2x64");
  refuses("--attention sm --lr auto,0.1", {}, "--lr needs a number");
  CHECK_FALSE(std::filesystem::exists(*this / "out"));
}

TEST_CASE_METHOD(Arms, "--lr auto brackets the best rate on a seed of its own, and only once", "[compare]") {
  const bool is_task = GENERATE(false, true);
  const auto line = [&](const std::string& more) {
    return is_task
               ? words("compare --task decoy --batch 8 --threads 1 --out @out --attention sm --steps 20 " +
                       more)
               : compare("--attention sm --steps 20 " + more);
  };
  const Json row = run_tacet_json(line("--lr auto --seeds 1"))["rows"][0];
  const Json& tried = row["rate_search"];
  const auto best =
      std::ranges::min_element(tried, {}, [](const Json& each) { return each.value("loss", 1e9); });
  CHECK((*best)["lr"] == row["lr"]);
  CHECK(row["rate_on_edge"] == (best == tried.begin() || best + 1 == tried.end()));
  for (std::size_t i = 1; i < tried.size(); ++i)
    CHECK(tried[i]["lr"] == 2 * tried[i - 1]["lr"].get<double>());
  const internal::RunConfig probe = internal::config_of_any_run((*best)["run"]);
  CHECK((probe.recipe.optimiser.rate == row["lr"] && probe.recipe.seed != 0));
  CHECK(row["finished_seeds"] == Json::array({0}));

  CHECK_THAT(run_tacet(line("--seeds 1 --lr " + row["lr"].dump())).err, Contains("nothing to train"));
  CHECK_THAT(run_tacet(line("--lr auto --seeds 2")).err,
             Contains("1 to train (skipping 1") && !Contains("search"));
  CHECK_THAT(run_tacet(line("--lr auto --seeds 1 --force")).err,
             Contains("round 1: 2 to train") && Contains("runs: 1 to train"));
}

TEST_CASE_METHOD(Arms, "a search goes down from rates that diverge, and says if it stops at an edge",
                 "[compare]") {
  const Words line = compare("--attention sm --steps 2 --seeds 1 --lr auto");
  Json result;
  const auto diverge_above = [&](double rate) {
    for (bool has_changed = true; has_changed;) {
      result = run_tacet_json(line);
      has_changed = false;
      for (const Json& tried : result["rows"][0]["rate_search"]) {
        if (tried["lr"] <= rate || tried["diverged"] == true) continue;
        set_outcome(tried, {{"diverged", "as the test has it"}});
        has_changed = true;
      }
    }
    return result["rows"][0];
  };
  const Json inside = diverge_above(1e-3);
  CHECK((inside["lr"] == 1e-3 && inside["rate_on_edge"] == false && inside["rate_search"].size() == 5));
  const Json edge = diverge_above(4e-3 / 64);
  CHECK((edge["lr"] == 4e-3 / 64 && edge["rate_on_edge"] == true && edge["rate_search"].size() == 8));
  CHECK_THAT(result["notes"].dump(), Contains("stopped after 6 factors of 2"));
  CHECK_THAT(result["table"].dump(), Contains("6.25e-05 (edge)"));
}

TEST_CASE_METHOD(Arms, "a rate that wins on one seed by a hair must win on more", "[compare]") {
  const Words line = compare("--attention sm --steps 20 --seeds 1 --lr auto");
  const auto searched = [&] { return run_tacet_json(line)["rows"][0]; };
  searched();
  // Gives every trial of the search a loss by its rate and seed.
  const auto rig = [&](const std::function<double(double rate, bool is_first_seed)>& loss) {
    for (const auto& trial : std::filesystem::directory_iterator(*this / "out/trials")) {
      const Recipe recipe = internal::config_of_any_run(trial.path().string()).recipe;
      if (recipe.seed == 0) continue;
      Json outcome = Json::parse(internal::read_file(trial.path() / "outcome.json"));
      outcome["metrics"]["best_valid_loss"] = loss(recipe.optimiser.rate, recipe.seed == 1000000);
      internal::write_file(trial.path() / "outcome.json", outcome.dump());
    }
  };
  const auto chosen_with_lead = [&](double lead) {
    for (int round = 0; round < 3; ++round) {  // each may add trials, which the next rigs
      rig([&](double rate, bool is_first_seed) {
        if (rate == 8e-3) return is_first_seed ? 1 - lead : 1.1;
        return rate == 4e-3 ? 1.0 : 1.5;
      });
      searched();
    }
    return searched()["lr"];
  };
  CHECK(chosen_with_lead(0.02) == 8e-3);
  CHECK(chosen_with_lead(0.001) == 4e-3);
}

TEST_CASE_METHOD(Arms, "under --lr auto each shard finishes its rows, and waits for no other", "[compare]") {
  const std::string line = "--attention sm,pn --steps 2 --seeds 2 --lr auto --shard ";
  const Json half = run_tacet_json(compare(line + "1/2"))["rows"];
  CHECK((half[0]["pending"] == 2 && !half[0].contains("lr") && half[1]["pending"] == 0));
  const Json whole = run_tacet_json(compare(line + "2/2"))["rows"];
  CHECK(whole[1]["valid_loss"]["difference"]["seeds"].size() == 2);
}

TEST_CASE_METHOD(Arms, "a ladder gives each arm one curve, and the curves hold the runs' numbers",
                 "[compare]") {
  const Json rows = run_tacet_json(
      compare("--size 1x8,2x16 --steps 30 --seeds 2 --eval-length 16", {"all:", "near: --window 2"}))["rows"];
  REQUIRE(rows.size() == 4);
  CHECK((rows[3]["layers"] == 2 && rows[3]["width"] == 16 && rows[3]["baseline"] == "all size=2x16"));
  const auto check_point = [](const Words& line, double x, const Json& found) {
    CHECK(line[0] == "near");
    CHECK(std::stod(line[1]) == x);
    CHECK(std::stod(line[2]) == Approx(found["mean"].get<double>()));
    CHECK(std::stod(line[4]) == Approx(found["high"].get<double>()));
  };
  check_point(figure("best-validation-loss-against-parameters").at(3), rows[3]["parameters"],
              rows[3]["best_valid_loss"]);
  const std::vector<Words> by_length = figure("validation-loss-against-length-at-size-2x16");
  check_point(by_length.at(2), 8, rows[3]["best_valid_loss"]);
  check_point(by_length.at(3), 16, rows[3]["loss_at_16"]);
  CHECK_THAT(read("out/report-figures/validation-loss-against-length-at-size-2x16.svg"),
             Contains(">trained length<"));

  const std::vector<Words> by_step = figure("training-loss-against-steps-at-size-2x16");
  const std::vector<Words> by_time = figure("training-loss-against-time-at-size-2x16");
  REQUIRE(by_step.size() == 2 * 3);
  CHECK(by_time.at(5)[2] == by_step[5][2]);
  CHECK(std::stod(by_time[5][1]) == Approx(30 * rows[3]["ms_per_step"]["mean"].get<double>() / 1000));
}

TEST_CASE_METHOD(Arms, "the tables name each run, keep labels as text, and spare a user's results.tex",
                 "[compare]") {
  const Words line = compare("--steps 2 --seeds 2", {"=a_b:", "50% <b>: --window 2"});
  const Json row = run_tacet_json(line)["rows"][1];
  CHECK_THAT(read("out/results.csv"),
             Contains(",resolved,arm,parameters,lr,run\n") && Contains(",'=a_b,") &&
                 Contains(fmt::format(",50% <b>,{},0.004,{}\n", row["parameters"].dump(),
                                      row["runs"][1].get<std::string>())));
  CHECK_THAT(
      read("out/results.tex"),
      Contains("\n=a\\_b & ") &&
          Contains(fmt::format("\n50\\% \\textless{{}}b\\textgreater{{}} & ${}$ & ${:.4f} \\pm ",
                               row["parameters"].dump(), row["best_valid_loss"]["mean"].get<double>())));
  CHECK_THAT(read("out/report.html"), !Contains("<b>"));
  write("out/results.tex", "mine");
  CHECK_THAT(run_tacet(line).err, Contains("is not Tacet's"));
  CHECK(read("out/results.tex") == "mine");
}

TEST_CASE_METHOD(Arms, "a warning that several rows share is said once", "[compare]") {
  const Json notes =
      run_tacet_json(compare("--size 2x8 --attention sm,pn_tau:start=50,60 --steps 2 --seeds 2"))["notes"];
  const auto times = [&](const std::string& words) {
    return std::ranges::count_if(
        notes, [&](const std::string& note) { return note.find(words) != std::string::npos; });
  };
  CHECK(times("pn_tau:start=50 and pn_tau:start=60: all rows of layer") == 2);
  CHECK(times("start τ lower") == 1);
}

}  // namespace
}  // namespace tacet::testing::arms
