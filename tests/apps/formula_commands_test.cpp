// A user's formula through the commands.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/safetensors.h"
#include "tests/support/attention_cases.h"
#include "tests/support/program.h"
#include "tests/support/samples.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing::formula_commands {
namespace {

using apps::Json;
using Catch::Contains;
using Words = std::vector<std::string>;

const std::string mine =
    "mine: p = learned(2); g = token(0); u = relu(s)**p; sigmoid(g[i]) * u / (1 + sum(u))";

Words small(Words words) {
  words.insert(words.end(), {"--preset", "tiny", "--layers", "1", "--width", "16", "--heads", "2", "--length",
                             "16", "--batch", "4", "--steps", "12"});
  return words;
}

TEST_CASE("a run keeps its formula, and opens without --define", "[formula]") {
  const TempFolder folder;
  const std::string run = folder / "run";
  const Json whole = run_tacet_json(small({"train", "--define", mine, "--attention", "mine_fir"}));
  run_tacet_json(
      small({"train", "--define", mine, "--attention", "mine_fir", "--out", run, "--stop-after", "5"}));
  CHECK(run_tacet({"train", "--resume", "--out", run, "--define", "mine: s"})
            .refused("another formula 'mine'"));
  CHECK(run_tacet_json({"train", "--resume", "--out", run})["valid_loss"] == whole["valid_loss"]);

  const Json loss = run_tacet_json({"eval", run})["loss"];
  CHECK(loss.get<double>() == Approx(whole["valid_loss"].get<double>()));
  CHECK(run_tacet_json({"eval", run, "--attention", "mine_fir"})["loss"] == loss);
  CHECK(run_tacet_json({"eval", run, "--attention", "mine_fir", "--define", "mine: 1 / n"})["loss"] != loss);
  CHECK(run_tacet({"eval", run, "--define", "mine: 1 / n"}).refused("a formula 'mine' of its own"));
  CHECK(run_tacet_json({"sample", run, "--tokens", "20"})["ids"].size() == 20);
  CHECK(run_tacet_json({"audit", run})["gradients_ok"] == true);

  const Json head = run_tacet_json({"inspect", run})["layers"][0]["heads"][0];
  CHECK(head["p"] != 2);
  CHECK(head["p"].get<double>() == Approx(2).margin(0.1));
  CHECK(head["g"].size() > 1);
}

TEST_CASE("a run keeps a bundled formula's text too", "[formula]") {
  const TempFolder folder;
  run_tacet_json(small({"train", "--attention", "alibi", "--out", folder / "run"}));
  CHECK_THAT(Json::parse(folder.read("run/config.json"))["model"]["formulas"]["alibi"].get<std::string>(),
             Contains("softmax(s - slope"));
  run_tacet_json(small({"train", "--out", folder / "plain"}));
  CHECK(Json::parse(folder.read("plain/config.json"))["model"]["formulas"].empty());
}

TEST_CASE("--define reads a file as editors save it, and points at a mistake", "[formula]") {
  const TempFolder folder;
  const Json clean = run_tacet_json({"explain", "idea", "--define", "idea: u = relu(s)\nu / n"});
  for (const std::string& bytes :
       {std::string("\xEF\xBB\xBFu = relu(s)\r\nu / n\r\n"), utf16_bytes(u"u = relu(s)\r\nu / n", false)})
    CHECK(run_tacet_json({"explain", "idea", "--define", folder.write("idea.attn", bytes)}) == clean);

  const Outcome wrong = run_tacet({"audit", "idea", "--define", "idea: softmax(s + lga)"});
  CHECK(wrong.status == 2);
  CHECK_THAT(wrong.err, Contains("line 1, column 13") && Contains("'lag'") &&
                            Catch::EndsWith("\nsoftmax(s + lga)\n            ^\n"));
  CHECK(run_tacet({"list", "--define", folder / "absent.attn"}).refused("no file"));
  CHECK(run_tacet({"list", "--define", folder.write("my_idea.attn", "s")}).refused("cannot name a formula"));
  CHECK(run_tacet({"list", "--define", "x: s", "--define", "x: 2 * s"}).refused("two different formulas"));
  CHECK_THAT(run_tacet({"list", "--define", "x: # my own\nrate = option(3); rate * s"}).out,
             Contains("my own") && Contains("rate=3") && Contains("fox"));
}

TEST_CASE("explain prints the backward pass that one would derive by hand", "[formula]") {
  const Json softmax =
      run_tacet_json({"explain", "soft", "--define", "soft: a = learned(1); x = a * s; softmax(x)"});
  CHECK(softmax["forward"] == Json{"x = a * s", "w = softmax(x)", "y = sum(w * v)"});
  CHECK(softmax["backward"] ==
        Json{"dw = dy . v", "dx = (dw - sum(dw * w)) * w", "ds = dx * a", "da = sum(dx * s)"});
  CHECK(softmax["one_pass"] == true);
  CHECK_THAT(run_tacet({"explain", "stick"}).out, Contains("before(") && Contains("general path"));
  CHECK(run_tacet_json({"explain", "bare", "--define", "bare: s"})["backward"] ==
        Json{"dw = dy . v", "ds = dw"});
  CHECK(run_tacet_json(
            {"explain", "x", "--define", "x: two = 2; a = learned(1); exp(a) * s**two"})["backward"] ==
        Json{"dw = dy . v", "dt2 = dw * t1", "ds = dt2 * 2 * s", "dt1 = sum(dw * t2)", "da = dt1 * t1"});
  CHECK(run_tacet({"explain", "pn"}).refused("written by hand"));
}

TEST_CASE("audit tells a formula that overflows from one that does not", "[formula]") {
  const Json naive = run_tacet_json({"audit", "naive", "--define", "naive: exp(s) / sum(exp(s))"});
  CHECK(naive["gradients_ok"] == true);
  CHECK(naive["finite_in_f32"] == false);
  const Json by_dot = run_tacet_json({"audit", "x", "--define", "x: relu(dot) / n"});
  CHECK((by_dot["shift_invariant"] == false && by_dot["can_be_silent"] == true));
  CHECK_THAT(run_tacet({"audit", "x", "--define", "x: u = relu(s); u / sum(u)"}).err,
             Contains("line 1, column 16"));
  for (const char* name : {"softcap", "stick", "pn_fir_tau"})
    CHECK(run_tacet_json({"audit", name})["finite_in_f32"] == true);
}

TEST_CASE("a NaN in training, in a task or in attend names the formula's line", "[formula]") {
  const std::string bad = "bad: u = s + 1\nv = log(s)\nsoftmax(u + v)";
  const Outcome text = run_tacet(small({"train", "--define", bad, "--attention", "bad"}));
  CHECK(text.status == 1);
  CHECK_THAT(text.err, Contains("diverged at step 1") && Contains("formula 'bad', line 2"));
  CHECK_THAT(run_tacet({"train", "--task", "recall", "--steps", "3", "--attention", "bad", "--define",
                        "bad: a = learned(0)\nsoftmax(s * sqrt(a))"})
                 .err,
             Contains("line 2, column 13, has no finite gradient"));

  const TempFolder folder;
  save_tensors(folder / "in", AttentionCase("sm", {1, 1, 1, 4, 4, 2}).inputs);
  CHECK(run_tacet({"attend", "bad", folder / "in", folder / "out", "--define", bad}).refused("line 2"));
}

TEST_CASE("an option or a tensor may share its name with one of a hand-written base", "[formula]") {
  const std::string text =
      "odd: warm = option(5); form = option(1); mu = learned(1); f = token(0); softmax(mu * s * form / warm "
      "+ f[j])";
  CHECK(run_tacet(small({"train", "--define", text, "--attention", "odd"})).status == 0);
  for (const char* task : {"recall", "track"})
    CHECK(
        run_tacet({"train", "--task", task, "--steps", "2", "--define", text, "--attention", "odd"}).status ==
        0);
  CHECK(run_tacet({"train", "--task", "abstain", "--attention", "gated"}).refused("the query's own token"));
}

TEST_CASE("a formula that is unused, or a part that it cannot feel, gets a warning", "[formula]") {
  CHECK_THAT(run_tacet(small({"train", "--define", mine})).err, Contains("defined but not used"));
  CHECK_THAT(run_tacet(small({"train", "--attention", "cosine_tau"})).err, Contains("does not read"));
  CHECK_THAT(run_tacet(small({"train", "--define", mine, "--attention", "mine_tau"})).err,
             !Contains("formula"));
  CHECK(run_tacet({"train", "--attention", "relu(s)/n"}).refused("--define"));
}

TEST_CASE("a formula that fails at once is a row of the comparison, like any that diverges", "[formula]") {
  const TempFolder folder;
  const Json rows = run_tacet_json(small({"compare", "--define", "bad: log(s)", "--attention", "sm,bad",
                                          "--seeds", "1", "--out", folder / "out"}))["rows"];
  CHECK((rows[0]["diverged"] == 0 && rows[1]["diverged"] == 1));
}

TEST_CASE("compare counts a formula's text as part of a trial", "[formula]") {
  const TempFolder folder;
  for (const bool is_task : {false, true}) {
    const auto trial_of = [&](const std::string& text) {
      const Words words{"compare",     "--define", folder.write("idea.attn", text),
                        "--attention", "idea",     "--seeds",
                        "1",           "--out",    folder / "out"};
      Words task = words;
      task.insert(task.end(), {"--task", "recall", "--steps", "2"});
      return run_tacet_json(is_task ? task : small(words))["rows"][0]["runs"][0];
    };
    const Json first = trial_of("softmax(s)\n");
    CHECK(trial_of("softmax(s)\r\n") == first);
    CHECK(trial_of("softmax(2 * s)\n") != first);
  }
}

}  // namespace
}  // namespace tacet::testing::formula_commands
