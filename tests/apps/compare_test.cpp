// `compare`, and `reproduce` and `demo`, which are built on it.
#include <catch2/catch.hpp>
#include <chrono>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <thread>

#include "apps/lab/compare/display.h"
#include "apps/lab/compare/plan.h"
#include "apps/lab/compare/statistics.h"
#include "apps/lab/compare/verdicts.h"
#include "apps/lab/reproduce/study.h"
#include "apps/report/canvas.h"
#include "apps/report/csv.h"
#include "apps/report/heat_map.h"
#include "apps/report/page.h"
#include "apps/report/plot.h"
#include "engine/check.h"
#include "tests/support/program.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {
namespace {

using apps::Words;

/// The words of `line`, on a language model that trains in an instant.
Words on_small_model(const std::string& line, const TempFolder& folder) {
  std::string text;
  for (int i = 0; i < 300; ++i) text += fmt::format("{} sheep. ", i * i % 37);
  Words words = split(line + " --layers 1 --heads 1 --width 8 --length 8 --batch 4 --threads 1 --data", ' ');
  words.insert(words.end(), {folder.write("<b>text.txt", text), "--out", folder / "out"});
  if (std::ranges::count(words, "--preset") == 0) words.insert(words.end(), {"--preset", "tiny"});
  return words;
}

std::vector<std::string> trial_folders(const TempFolder& folder) {
  std::vector<std::string> found;
  std::error_code none_yet;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "out/trials", none_yet))
    found.push_back(entry.path());
  return found;
}

/// The number that follows the last `key` before the first `mark`.
double number_after(const std::string& svg, const std::string& key, const std::string& mark) {
  return std::stod(svg.substr(svg.rfind(key, svg.find(mark)) + key.size()));
}

}  // namespace

TEST_CASE("intervals are Student's", "[compare]") {
  for (const auto& [degrees, t] : std::map<int, double>{
           {1, 12.7062}, {2, 4.3027}, {3, 3.1824}, {4, 2.7764}, {19, 2.0930}, {1000, 1.9623}})
    CHECK(apps::student_t_95(degrees) == Approx(t).margin(1e-4));
  CHECK(apps::Interval::of({1, 2, 6}).high == Approx(3 + 4.30265 * std::sqrt(7.0 / 3)));
  CHECK(apps::Interval::of({5}).low == 5);
  // Seeds differ far more than the variants do, which only pairing sees through.
  CHECK(apps::is_lower({1.0, 5.0, 9.0}, {1.1, 5.11, 9.1}) == apps::Verdict::replicates);
  CHECK(apps::is_lower({1.1, 5.11, 9.1}, {1.0, 5.0, 9.0}) == apps::Verdict::fails);
  CHECK(apps::is_lower({1, 5, 9}, {2, 4, 10}) == apps::Verdict::unclear);
  CHECK(apps::is_lower({1}, {2}) == apps::Verdict::unclear);
}

TEST_CASE("an option's list stands for several variants", "[compare]") {
  CHECK(apps::expand_variants("sm,pn:p=4,10:gamma=0,.5,sm1") ==
        Words{"sm", "pn:p=4:gamma=0", "pn:p=4:gamma=.5", "pn:p=10:gamma=0", "pn:p=10:gamma=.5", "sm1"});
  CHECK(apps::expand_variants("afa:weight=gauss,none,afa") ==
        Words{"afa:weight=gauss", "afa:weight=none", "afa"});
  CHECK(apps::expand_variants("pn_tau:start=0,-1/sm,sm") ==
        Words{"pn_tau:start=0/sm", "pn_tau:start=-1/sm", "sm"});
}

TEST_CASE("text stays text in a page, a plot and a spreadsheet", "[compare]") {
  CHECK(apps::escape_markup("<a b=\"c\">&é\x01\xFF\xED\xA0\x80") ==
        "&lt;a b=&quot;c&quot;&gt;&amp;é&#9217;\uFFFD\uFFFD\uFFFD\uFFFD");
  CHECK(apps::format_csv({{"=1+1", "-1.5e-3", "-x", "a,\"b\"", ""}}) ==
        "'=1+1,-1.5e-3,'-x,\"a,\"\"b\"\"\",\n");
  const double nan = std::nan("");
  apps::Palette palette;
  for (const apps::Figure& figure :
       {draw(apps::LinePlot{"<i>", "<i>", "<i>", {{"<i>", {1, 2, 3}, {0, nan, HUGE_VAL}}}, true, true},
             palette),
        draw(apps::DotPlot{"<i>", "<i>", {{"<i>", {1, 1, nan}, 1, 1, 1}, {"empty"}}}, palette),
        draw(apps::HeatMap{"<i>", 2, {0, nan, -1, 1}, {"<i>", "b"}, {"<i>", "b"}})}) {
    for (const char* wrong : {"<i>", "nan", "inf"}) CHECK_THAT(figure.svg, !Catch::Contains(wrong));
  }
}

TEST_CASE("a figure holds its whole caption, and needs no browser", "[compare]") {
  apps::Palette palette;
  const std::string caption(120, 'x');
  const std::string svg = draw(apps::DotPlot{"title", caption, {{"row", {1, 2}, 1.5, 1, 2}}}, palette).svg;
  const double width = number_after(svg, " width=\"", ">");
  const double middle = number_after(svg, " x=\"", caption);
  CHECK(middle - apps::label_width(caption) / 2 >= 0);
  CHECK(middle + apps::label_width(caption) / 2 <= width);
  CHECK_THAT(svg, !Catch::Contains("var("));
}

TEST_CASE("a legend holds a long name whole", "[compare]") {
  apps::Palette palette;
  const std::string name(120, 'x');
  const std::string svg = draw(apps::LinePlot{"title", "x", "y", {{name, {1, 2}, {1, 2}}}}, palette).svg;
  CHECK(number_after(svg, " x=\"", name) + apps::label_width(name) <= number_after(svg, " width=\"", ">"));
}

TEST_CASE("a name keeps its colour, and seven names share none", "[compare]") {
  apps::Palette palette;
  const std::string first = palette.colour_of("pn");
  std::set<std::string> colours;
  for (const char* name : {"a", "b", "sm", "c", "d", "e", "pn"}) colours.insert(palette.colour_of(name));
  CHECK(colours.size() == 7);
  CHECK(palette.colour_of("pn") == first);
}

TEST_CASE("p-values are Student's and Holm's, and the seeds needed are those of a power table", "[compare]") {
  CHECK(apps::p_value({1, 2, 6}) == Approx(0.18850).margin(1e-5));  // t = 1.964, with 2 degrees of freedom
  CHECK(apps::p_value({0, 0}) == 1);
  CHECK(apps::seed_difference(0.999999992, 0.999999989) == 0);  // two sums of softmax's weights
  CHECK(apps::seed_difference(3e-9, 1e-9) == Approx(2e-9));
  CHECK(apps::p_value_of_counts({1 - 0.9995, 0.9995 - 0.999}) == 0.5);  // one sequence in 2,000, twice
  CHECK(apps::p_value_of_counts({1, 2, 6}) == apps::p_value({1, 2, 6}));
  CHECK_THAT(apps::holm_corrected({0.04, 0.01, 0.03, 0.9}),
             Catch::Approx(std::vector{0.09, 0.04, 0.09, 0.9}));
  // A mean of half a standard deviation takes 34 pairs.
  CHECK(apps::seeds_to_resolve({-1, 1, 3}, 1).value() == Approx(34).margin(1));
  CHECK(apps::seeds_to_resolve({-1, 1, 3}, 10) > 50);
  CHECK_FALSE(apps::seeds_to_resolve({-1, 1}, 1));
  const apps::Json share = apps::interval_json("accuracy", {1, 1, 0.1});
  CHECK((share["low"] == 0 && share["high"] == 1));
  const apps::Json mass = apps::interval_json("mass_unanswerable", {0, 0, 1.5});
  CHECK((mass["low"] == 0 && mass["high"] > 1));
  CHECK(apps::difference_json("mass_unanswerable", {0, 0, 1.5})["low"] < 0);
}

TEST_CASE("a verdict that one comparison earns is lost among many, or by answering nothing", "[compare]") {
  const auto first_verdict = [](int rows, double accuracy) {
    apps::Json table{{{"attention", "sm"}, {"diverged", 0}}};
    for (int row = 1; row <= rows; ++row) {
      const std::vector<double> differences{-0.2, row == 1 ? -0.3 : 0.3, -0.25};  // p is 0.013 for the first
      table.push_back(
          {{"attention", std::to_string(row)},
           {"diverged", 0},
           {"accuracy", {{"mean", accuracy}}},
           {"hallucination", {{"difference", apps::difference_json("hallucination", differences)}}}});
    }
    apps::add_verdicts(table, "hallucination");
    return table[1]["hallucination"]["difference"]["verdict"].get<std::string>();
  };
  CHECK(first_verdict(3, 0.9) == "better");
  CHECK(first_verdict(4, 0.9) == "no clear difference");
  CHECK(first_verdict(1, 0.01).starts_with("no verdict"));
}

TEST_CASE("the answer sets apart a row whose interval leaves out zero, but which Holm does not pass",
          "[compare]") {
  const auto row = [](const char* name, const std::vector<double>& differences) {
    return apps::Json{{"label", name},
                      {"pending", 0},
                      {"verdict", apps::unclear_verdict},
                      {"error", {{"difference", apps::difference_json("error", differences)}}}};
  };
  const apps::Json baseline{{"attention", "sm"}, {"pending", 0}};
  const apps::Json rows{baseline, row("steady", {2, 3, 2.5}), row("noisy", {-2, 3, 1})};
  CHECK_THAT(
      apps::comparison_answer({{"metric", "error"}, {"seeds", 3}, {"rows", rows}}),
      Catch::Matches(
          R"(.*: steady \(.*\) differs, but not clearly .*; noisy \(.*\) shows no clear difference.)"));
}

TEST_CASE("other lengths are measured on the runs that are there, however many jobs made them", "[compare]") {
  const TempFolder folder, other;
  const std::string line = "compare --attention sm_rope,alibi --steps 6 --seeds 2";
  const apps::Json before = run_tacet_json(on_small_model(line, folder));
  const Outcome outcome = run_tacet(on_small_model(line + " --eval-length 8,32 --json", folder));
  CHECK_THAT(outcome.err, Catch::Contains("nothing to train"));
  const apps::Json row = apps::Json::parse(outcome.out)["rows"][1];
  CHECK(row["loss_at_8"]["seeds"] == row["best_valid_loss"]["seeds"]);
  CHECK(row["loss_at_32"]["seeds"][1] ==
        run_tacet_json({"eval", row["runs"][1], "--length", "32", "--threads", "1"})["loss"]);
  CHECK(row["loss_at_32"]["by_position"]["mean"].size() == 32);
  CHECK(row["loss_at_32"]["difference"].contains("p"));
  CHECK(row["parameters"] > 0);
  CHECK(std::filesystem::exists(folder / "out/report-figures/loss-by-position-in-windows-of-32.csv"));
  CHECK(run_tacet(on_small_model("compare --attention sm --eval-length 9", folder))
            .refused("--positions rope"));

  const apps::Json together = run_tacet_json(on_small_model(line + " --jobs 3", other));
  CHECK(together["rows"][1]["valid_loss"] == before["rows"][1]["valid_loss"]);
  CHECK(together["hardware"] == before["hardware"]);
}

TEST_CASE("an overfitted run is judged by its best weights, and flagged", "[compare]") {
  const TempFolder folder;
  const std::string other_order = folder.write("valid.txt", "peehs 0 .peehs 1 .peehs 4 .peehs 9 .peehs");
  const apps::Json result = run_tacet_json(on_small_model(
      "compare --attention sm --steps 60 --eval-every 5 --lr 3e-2 --seeds 1 --valid " + other_order, folder));
  CHECK(result["metric"] == "best_valid_loss");
  CHECK(result["rows"][0]["overfitted_seeds"] == apps::Json::array({0}));
  CHECK_THAT(folder.read("out/report.html"), Catch::Contains("overfitted"));
}

TEST_CASE("the league's shards make up one table, from rates chosen on a seed of their own", "[compare]") {
  const TempFolder folder;
  const auto league = [&](const std::string& shard) {
    return run_tacet_json({"reproduce", "league", "--quick", "--attention", "alibi", "--shard", shard,
                           "--out", folder.path()})["rows"];
  };
  CHECK(league("1/2")[0]["pending"] == 1);
  const apps::Json rows = league("2/2");
  CHECK(rows[1]["finished_seeds"] == apps::Json::array({1}));
  CHECK(rows[1]["loss_at_64"].contains("difference"));
  CHECK(apps::Json::parse(folder.read("rates/results.json"))["rows"][1]["finished_seeds"] ==
        apps::Json::array({0}));
  CHECK(internal::config_of_run(rows[1]["runs"][0]).recipe.optimiser.rate == rows[1]["lr"]);
}

TEST_CASE("compare pairs the runs that train would make, and reuses only those that match", "[compare]") {
  const TempFolder folder, alone;
  const Words line =
      on_small_model("compare --attention sm,sm_fir:taps=1,sm_fir --steps 6 --seeds 2 --seed 5", folder);
  const apps::Json rows = run_tacet_json(line)["rows"];
  REQUIRE(rows.size() == 3);
  CHECK(rows[2]["attention"] == "sm_fir");
  CHECK(rows[2]["valid_loss"]["seeds"][1] ==
        run_tacet_json(on_small_model("train --attention sm_fir --steps 6 --seed 6", alone))["valid_loss"]);
  CHECK(rows[0]["valid_loss"]["low"] < rows[0]["valid_loss"]["mean"]);
  CHECK(rows[1]["valid_loss"]["difference"]["high"] == 0);
  CHECK(rows[1]["valid_loss"]["difference"]["verdict"] == "no clear difference");
  CHECK(split(folder.read("out/results.csv"), '\n').size() == 1 + 6 + 1);
  CHECK_THAT(folder.read("out/report.html"), Catch::Contains("&lt;b&gt;text.txt") &&
                                                 Catch::Contains("<circle") && !Catch::Contains("<b>") &&
                                                 !Catch::Contains("src=") && !Catch::Contains("href="));

  CHECK_THAT(run_tacet(line).err, Catch::Contains("nothing to train"));
  CHECK_THAT(run_tacet(on_small_model("compare --attention sm --steps 6 --seeds 3 --seed 5", folder)).err,
             Catch::Contains("1 to train (skipping 2"));
  const Words one = on_small_model("compare --attention sm --steps 6 --seeds 1 --seed 5", folder);
  folder.write("<b>text.txt", std::string(200, 'a') + "b");
  const apps::Json other = run_tacet_json(one)["rows"][0]["valid_loss"];
  CHECK(other["mean"] != rows[0]["valid_loss"]["seeds"][0]);
  CHECK(other["low"] == other["mean"]);
}

TEST_CASE("compare shows the names as they ran, and refuses two names for one model", "[compare]") {
  const TempFolder folder;
  const auto compare = [&](const std::string& more) {
    Words line = on_small_model("compare --preset modern --steps 2 --seeds 1 " + more, folder);
    line.insert(line.end(), {"--layers", "2"});
    return run_tacet(line);
  };
  for (const char* twins : {"sm,sm_rope/sm", "sm_fir_xsa,sm_xsa_fir", "pn,pn:p=10", "alibi,alibi_nope",
                            "sm,sm_rope --positions table,rope", "sm,sm_nope --positions none"})
    CHECK(compare(std::string("--attention ") + twins).refused("the same model"));
  CHECK(run_tacet({"compare", "--task", "decoy", "--attention", "sm,sm_nope"}).refused("the same model"));

  CHECK_THAT(compare("--attention sm,sm/sm_nope").out,
             Catch::Contains("resolved") && Catch::Contains("sm_rope/sm_nope"));
  CHECK(apps::Json::parse(folder.read("out/results.json"))["rows"][0]["resolved"] == "sm_rope/sm_rope");
  for (const char* file : {"out/results.csv", "out/report.html"})
    CHECK_THAT(folder.read(file), Catch::Contains("sm_rope/sm_nope"));
}

TEST_CASE("a page takes away the figures of the page that it replaces, and no other file", "[compare]") {
  const TempFolder folder;
  const auto save = [&](const std::string& title) {
    apps::Page page("page", folder / "report.html");
    page.figures({{title, "<svg/>", "x"}, {"both", "<svg/>", "x"}});
    page.save();
  };
  save("first");
  folder.write("report-figures/mine.svg", "");
  save("second");
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "report-figures"))
    names.insert(entry.path().filename());
  CHECK(names == std::set<std::string>{"both.csv", "both.svg", "mine.svg", "second.csv", "second.svg"});
}

TEST_CASE("a plot's axis holds the whole interval of two seeds", "[compare]") {
  apps::Palette palette;
  const std::string svg = draw(apps::DotPlot{"title", "x", {{"row", {1, 2}, 1.5, -5, 8}}}, palette).svg;
  const double dots_apart =
      number_after(svg, " cx=\"", "<title>2<") - number_after(svg, " cx=\"", "<title>1<");
  const double band_left = number_after(svg, "d=\"M", "class=\"band");
  CHECK(number_after(svg, " cx=\"", "<title>1<") - band_left == Approx(6 * dots_apart).epsilon(0.01));
}

TEST_CASE("a sweep finds each variant's best rate, and a diverged run takes no other with it", "[compare]") {
  const TempFolder folder;
  const apps::Json result = run_tacet_json(
      on_small_model("compare --attention sm,pn --lr 1e-6,1e-2,1e30 --steps 20 --seeds 1", folder));
  REQUIRE(result["rows"].size() == 6);
  CHECK(result["rows"][4]["diverged"] == 1);
  CHECK_FALSE(result["rows"][4].contains("valid_loss"));
  for (const apps::Json& row : result["best_rates"]) CHECK(row["lr"] == 1e-2);
  CHECK(result["best_rates"][1]["valid_loss"]["difference"]["mean"] ==
        result["rows"][3]["valid_loss"]["difference"]["mean"]);
  CHECK((result["best_rates_chooser"] == "first_half_loss" &&
         result["best_rates_metric"] == "second_half_loss"));
  CHECK(result["best_rates"][0]["rate_on_edge"] == false);
  CHECK_THAT(folder.read("out/results.csv"), Catch::Contains("sm,1e+30,0,diverged"));
}

TEST_CASE("compare sweeps the model's choices, and windows by layer", "[compare]") {
  const TempFolder folder;
  Words words =
      on_small_model("compare --attention sm --norm layer,rms --window 4,2/0 --steps 5 --seeds 1", folder);
  words.insert(words.end(), {"--layers", "2"});
  const apps::Json rows = run_tacet_json(words)["rows"];
  REQUIRE(rows.size() == 4);
  CHECK(rows[0]["window"] == 4);
  CHECK(rows[3]["label"] == "sm norm=rms window=2/0");
  CHECK(rows[3]["valid_loss"]["mean"] != rows[1]["valid_loss"]["mean"]);
  CHECK_THAT(folder.read("out/results.csv"), Catch::Contains("sm,rms,2/0,0,"));
  CHECK(run_tacet(on_small_model("compare --attention sm --norm layer,batch", folder)).refused("--norm"));
}

TEST_CASE("a model that reads the future is ranked with the future hidden", "[compare]") {
  const TempFolder folder;
  const apps::Json result =
      run_tacet_json(on_small_model("compare --attention sm,sm_fourier --steps 4 --seeds 1", folder));
  CHECK(result["metric"] == "hidden_future_loss");
  CHECK(result["rows"][0]["hidden_future_loss"]["mean"] == result["rows"][0]["valid_loss"]["mean"]);
  CHECK(result["rows"][1]["hidden_future_loss"]["mean"] != result["rows"][1]["valid_loss"]["mean"]);
}

TEST_CASE("a seed whose rows are all dead is counted as collapsed", "[compare]") {
  const TempFolder folder;
  const Outcome outcome = run_tacet({"compare", "--task", "decoy", "--attention", "sm,pn_tau:start=50",
                                     "--steps", "2", "--seeds", "1", "--out", folder.path()});
  CHECK_THAT(outcome.out,
             Catch::Contains("pn_tau:start=50: 1 of 1 seeds collapsed") && !Catch::Contains("sm: 1 of"));
}

TEST_CASE("shards make up the whole, counted from 0 or from 1", "[compare]") {
  const TempFolder folder;
  const auto shard = [&](const char* which) {
    return run_tacet_json(on_small_model(
        fmt::format("compare --attention sm --steps 2 --seeds 3 --shard {}", which), folder))["rows"][0];
  };
  CHECK(shard("1/2")["pending"] == 2);
  CHECK(shard("2/2")["finished_seeds"] == apps::Json{0, 1, 2});
  CHECK(shard("0/2")["pending"] == 0);
}

TEST_CASE("an interrupted comparison continues to the same result", "[compare]") {
  const TempFolder folder, unbroken;
  const std::string line = "compare --attention sm --steps 1500 --eval-every 1500 --seeds 2";
  apps::Child child(on_small_model(line, folder));
  const auto has_begun = [&] {
    const std::vector<std::string> trials = trial_folders(folder);
    return !trials.empty() && std::filesystem::exists(trials[0] + "/config.json");
  };
  while (!has_begun() && !child.has_ended()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  child.ask_to_stop();
  CHECK_THROWS_WITH(child.result(), Catch::Contains("interrupted"));
  CHECK(run_tacet_json(on_small_model(line, folder))["rows"][0]["valid_loss"] ==
        run_tacet_json(on_small_model(line, unbroken))["rows"][0]["valid_loss"]);
}

TEST_CASE("compare refuses bad input before it trains or writes", "[compare]") {
  const TempFolder folder;
  const std::map<std::string, std::string> cases{{"--attention sm,pm", "did you mean"},
                                                 {"--attention sm,", "separated by commas"},
                                                 {"--attention sm,sm", "twice"},
                                                 {"--attention pn:p=4,0", "p must be"},
                                                 {"--seeds 2", "--attention"},
                                                 {"--attention sm --seeds 0", "--seeds"},
                                                 {"--attention sm --shard 3/2", "--shard"},
                                                 {"--attention sm --shard 1", "--shard"},
                                                 {"--attention sm --lr 0.1,0.1", "twice"},
                                                 {"--attention sm --lr 0.1,-1", "--lr"},
                                                 {"--attention sm --kv-heads 1,2", "kv-heads"},
                                                 {"--attention sm --task recall", "no meaning with --task"}};
  for (const auto& [flags, cause] : cases) {
    const Outcome outcome = run_tacet(on_small_model("compare " + flags, folder));
    INFO(flags << ": " << outcome.err);
    CHECK(outcome.refused(cause));
  }
  CHECK(run_tacet({"reproduce", "xsa", "--data", folder / "absent", "--out", folder / "out"})
            .refused("absent"));
  CHECK_FALSE(std::filesystem::exists(folder / "out"));
  folder.write("out/results.csv", "mine");
  CHECK(run_tacet(on_small_model("compare --attention sm", folder)).refused("did not write"));
  CHECK(folder.read("out/results.csv") == "mine");
}

TEST_CASE("being as good needs an interval inside the margin", "[compare]") {
  using apps::is_no_higher, apps::Verdict;
  const apps::Seeds baseline{2, 3, 4};
  CHECK(is_no_higher({2.01, 3, 3.99}, baseline, 0.1) == Verdict::replicates);
  CHECK(is_no_higher({2.5, 3, 3.5}, baseline, 0.1) == Verdict::unclear);  // the means are equal
  CHECK(is_no_higher({2}, {2}, 0.1) == Verdict::unclear);
  CHECK(is_no_higher({2.2, 3.21, 4.2}, baseline, 0.1) == Verdict::fails);
}

TEST_CASE("reproduce computes its verdicts, and says where it scaled down", "[compare]") {
  const TempFolder folder;
  const Words study{"reproduce", "oattention", "--quick", "--threads", "1", "--out", folder.path()};
  const apps::Json claims = run_tacet_json(study)["claims"];
  REQUIRE(claims.size() == 4);
  for (const int of_code : {0, 1, 2}) CHECK(claims[of_code]["verdict"] == "replicates (scaled down)");
  CHECK(claims[3]["verdict"] == "not judged: too little was learned");
  CHECK_THAT(folder.read("report.html"), Catch::Contains("built-in text") && Catch::Contains("Out of reach"));
}

TEST_CASE("every paper's study runs, and an untrained model replicates nothing", "[compare][.slow]") {
  const std::string paper = GENERATE("off-switch", "afa", "xsa", "fourierqk");
  const TempFolder folder;
  const apps::Json claims = run_tacet_json({"reproduce", paper, "--quick", "--out", folder.path()})["claims"];
  REQUIRE(claims.size() >= 8);
  const auto is_of_speed = Catch::Matches(".*(a step|fused attention).*");
  for (const apps::Json& claim : claims) {
    INFO(claim.dump());
    CHECK((claim["verdict"] == "not judged: too little was learned") !=
          is_of_speed.match(claim["claim"].get<std::string>()));
  }
}

TEST_CASE("the demo runs twice", "[compare][.slow]") {
  const TempFolder folder;
  const Words line{"demo", "--quick", "--out", folder.path()};
  const Outcome first = run_tacet(line), second = run_tacet(line);
  CHECK_THAT(first.out, Catch::Contains("hallucination") && Catch::EndsWith(folder / "report.html\n"));
  CHECK(second.out == first.out);
}

}  // namespace tacet::testing
