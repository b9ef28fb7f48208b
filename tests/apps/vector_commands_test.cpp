// Vector formulas through the commands: parts, a base without weights, and models that have both.
#include <catch2/catch.hpp>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "nn/data/corpus.h"
#include "nn/runs/run.h"
#include "nn/train/evaluate.h"
#include "tests/support/program.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing::vector_commands {
namespace {

using apps::Json;
using Catch::Contains;
using Words = std::vector<std::string>;

const std::string mine = "mine: c = conv(4); g = token(0, d); attend(q, c(k), v) * sigmoid(g)";

Words operator+(Words words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
  return words;
}

const Words sizes{"--layers", "2", "--width", "16", "--heads", "2", "--length", "16"};

/// A short training on a short text.
Words small(const TempFolder& folder) {
  std::string text;
  for (int n = 0; n < 200; ++n) text += fmt::format("{} squared is {}. ", n % 10, n % 10 * (n % 10));
  return sizes + Words{"--batch", "4", "--steps", "12", "--lr", "0.03", "--data", folder.write("text", text)};
}

ModelConfig two_layers(const std::string& attention) {
  return {.vocabulary = 256, .length = 16, .layers = 2, .heads = 2, .width = 8, .attention = attention};
}

/// An untrained run over bytes, in which the named parameters are given values that broadcast.
std::string untrained_run(const TempFolder& folder, const std::string& attention,
                          const std::map<std::string, Tensor>& given = {}) {
  Transformer model(two_layers(attention));
  model.initialise(1);
  for (const auto& [name, values] : given) model.parameters().tensors().at(name).assign(values);
  write_run(folder / "run", model,
            *load_corpus(folder.write("bytes", std::string(99, 'a')), "byte").tokenizer, true);
  return folder / "run";
}

TEST_CASE("train warns of a value that a formula drops, and of a width given as a start", "[vectors]") {
  const TempFolder folder;
  const auto warnings = [&](const std::string& formula) {
    return run_tacet(Words{"train", "--define", formula, "--attention", "sm_mine", "--out", folder / "run",
                           "--force"} +
                     small(folder))
        .err;
  };
  CHECK_THAT(warnings("mine: k2 = unit(k); g = token(d); attend(q, k, v) * sigmoid(g)"),
             Contains("'k2' does not reach the output") && Contains("write token(0, d)"));
  CHECK_THAT(warnings(mine), !Contains("in the formula"));
}

TEST_CASE("another attention under trained weights says which tensors do not carry over", "[vectors]") {
  const TempFolder folder;
  const Words eval{"eval", untrained_run(folder, "sm_gate"), "--data", folder / "bytes", "--attention"};
  CHECK_THAT(run_tacet(eval + Words{"sm_vres"}).err, Contains("did not train") && Contains("vres_share") &&
                                                         Contains("does not use") && Contains("gate_g"));
  CHECK_THAT(run_tacet(eval + Words{"sm1_gate"}).err, !Contains("tensors"));
}

TEST_CASE("explain gives a vector formula's shapes, parameters and backward pass", "[vectors]") {
  const Json found = run_tacet_json({"explain", "mine", "--define", mine, "--heads", "2", "--width", "16"});
  CHECK(found["shapes"]["c"] == "[H, 8, 4]");
  CHECK(found["shapes"]["y"] == "[B, H, T, 8]");
  CHECK(found["parameters"] ==
        Json{{"mine_c", {2, 8, 4}}, {"mine_g.bias", {2, 8}}, {"mine_g.weight", {16, 16}}});
  CHECK(found["forward"].back() == "y = t2 * sigmoid(g)");
  CHECK(found["backward"][0] == "t3 = sigmoid(g)");
  CHECK(found["backward"][1] == "dt2 += dy * t3");
  CHECK(found["backward"][2] == "dg += dy * t2 * t3 * sigmoid(-g)");

  const Json sums = run_tacet_json(
      {"explain", "x", "--define", "x: a = learned(1, d); m = sum(a); e = sum(q * k); m * e * v"});
  CHECK((sums["shapes"]["a"] == "[H, 32]" && sums["shapes"]["m"] == "[H]" &&
         sums["shapes"]["e"] == "[B, H, T]"));
  CHECK(run_tacet({"explain", "x", "--define", "x: attend(q[:4], k, v)"}).status == 2);
}

TEST_CASE("explain counts the parameters that training then has, for each formula of a name", "[vectors]") {
  const TempFolder folder;
  const auto parameters = [&](const std::string& name) {
    return run_tacet_json(Words{"train", "--attention", name, "--out", folder / name} +
                          small(folder))["parameters"]
        .get<Index>();
  };
  const Index added = parameters("sm_canon_vemb_vres") - parameters("sm");
  const Json formulas = run_tacet_json({"explain", folder / "sm_canon_vemb_vres"})["formulas"];
  REQUIRE(formulas.size() == 3);
  Index explained = 0;
  for (const Json& formula : formulas) explained += formula["parameter_count"].get<Index>();
  CHECK(2 * explained == added);

  Words names;
  const Json hybrid = run_tacet_json({"explain", "shortconv/fox_diff/sm_diff"});
  for (const Json& formula : hybrid["formulas"]) names.push_back(formula["name"]);
  CHECK(names == Words{"shortconv", "fox", "diff"});
}

TEST_CASE("list puts each formula among the bases or among the parts", "[vectors]") {
  const Json all = run_tacet_json({"list", "--define", mine, "--define", "fox: attend(q, k, v)"});
  const auto count = [&](const char* section, const std::string& name) {
    return std::ranges::count_if(
        all[section], [&](const Json& entry) { return entry["name"] == name && entry.contains("formula"); });
  };
  for (const char* part : {"gate", "canon", "mine", "fox"})
    CHECK((count("parts", part) == 1 && count("bases", part) == 0));
  CHECK((count("bases", "shortconv") == 1 && count("parts", "shortconv") == 0));
}

TEST_CASE("inspect shows every call's map, and says that a layer has no weights", "[vectors]") {
  const TempFolder folder;
  const std::string run = untrained_run(folder, "shortconv/sm_diff");
  const Json layers = run_tacet_json({"inspect", run, "--text", "To be, or not"})["layers"];
  CHECK((layers[0]["calls"] == 0 && !layers[0].contains("row_mass")));
  REQUIRE(layers[1]["calls"] == 2);
  const Json& second = layers[1]["further_calls"][0];
  CHECK(second["row_mass"].get<double>() == Approx(1));
  CHECK(second["heads"][1]["score_mean"] != layers[1]["heads"][1]["score_mean"]);
  CHECK(layers[1]["heads"][1]["diff_weight"] == 0.5);
  CHECK_THAT(folder.read("run/inspect.html"), Contains("Layer 0: shortconv (no weights)") &&
                                                  Contains("Layer 1, call 0, head 1") &&
                                                  Contains("Layer 1, call 1, head 1"));
  CHECK_THAT(run_tacet({"inspect", untrained_run(folder, "shortconv_gate")}).out,
             Contains("no weights") && !Contains("mass"));
}

TEST_CASE("inspect summarises what filters and gates have learned", "[vectors]") {
  const TempFolder folder;
  const Tensor by_channel = Tensor::from(std::vector<float>{1, 3, 1, 3}, {4});
  const Tensor taps =
      Tensor::from(std::vector<float>{1, 0.5, 0, -1, 3, 0.5, 0, 0, 1, 0.5, 0, -1, 3, 0.5, 0, 0}, {4, 4});
  const std::string run =
      untrained_run(folder, "sm_canon_gate_vres",
                    {{"blocks.1.attention.canon_b", taps}, {"blocks.1.attention.gate_g.bias", by_channel}});
  const Json layer = run_tacet_json({"inspect", run})["layers"][1];
  CHECK(layer["filter_canon_a"][1]["y"] == Json{1, 0, 0, 0});
  CHECK(layer["filter_canon_b"][1]["y"] == Json{2, 0.5, 0, -0.5});
  const Json& head = layer["heads"][1];
  CHECK(head["gate_g"]["mean"].get<double>() == Approx(2));
  CHECK(head["gate_g"]["deviation"].get<double>() == Approx(1));
  CHECK((head["vres_share"] == 0 && !head.contains("vres_early")));
  CHECK_THAT(run_tacet({"inspect", run}).out, Contains("+2.00 +0.50 +0.00 -0.50") && Contains("2 ± 1"));
}

TEST_CASE("audit judges the weights of every call, and of no layer that has none", "[vectors]") {
  const Json alone = run_tacet_json({"audit", "shortconv"});
  CHECK((alone["gradients_ok"] == true && alone["causal"] == true && alone["finite_in_f32"] == true));
  CHECK((alone["shift_invariant"].is_null() && alone["can_be_silent"].is_null()));
  const Json hybrid = run_tacet_json({"audit", "shortconv/pn_diff"});
  CHECK((hybrid["gradients_ok"] == true && hybrid["can_be_silent"] == true &&
         hybrid["shift_invariant"] == false));

  const Words wide{"audit", "sm_x", "--define", "x: m = matrix(10, 10); attend(q, k, m(detach(v)))"};
  CHECK(run_tacet(wide).status == 2);
  const Outcome fitted = run_tacet(wide + Words{"--heads", "1", "--width", "10", "--json"});
  CHECK_THAT(fitted.err, Contains("uses detach"));
  CHECK(Json::parse(fitted.out)["gradients_ok"] == false);
}

TEST_CASE("a layer without weights has no mass, and the other layers' masses still count", "[vectors]") {
  const TempFolder folder;
  const std::string run = folder / "run";
  const Json trained =
      run_tacet_json(Words{"train", "--attention", "shortconv/sink_gate", "--out", run} + small(folder));
  const Json scored = run_tacet_json({"eval", run, "--per-token", folder / "tokens.csv", "--calibration"});
  CHECK(scored["loss"].get<double>() == Approx(trained["best_valid_loss"].get<double>()));
  CHECK(scored["auroc_mass"] != 0.5);
  const Words row = split(split(folder.read("tokens.csv"), '\n').at(1), ',');
  CHECK((row.at(5).empty() && row.at(6).empty() && std::stod(row.at(7)) > 0));
  CHECK(run_tacet_json({"eval", run, "--attention", "shortconv", "--calibration"})["auroc_mass"] == 0.5);

  const Json drawn = run_tacet_json({"sample", run, "--tokens", "20", "--prompt", "3"});
  CHECK((drawn["mass"][19][0][1].is_null() && drawn["mass"][19][1][1] > 0));
  const double rounded = run_tacet_json({"eval", run, "--int8"})["loss"];
  CHECK((rounded != scored["loss"] && std::abs(rounded - scored["loss"].get<double>()) < 0.05));
  CHECK(run_tacet({"export", run, "--out", folder / "exported"}).refused("only sm"));
  CHECK(!std::filesystem::exists(folder / "exported"));
}

TEST_CASE("under trained weights a new part has its start values", "[vectors]") {
  const TempFolder folder;
  const std::string run = folder / "run";
  run_tacet_json(Words{"train", "--out", run} + small(folder));
  const auto loss = [&](const std::string& attention) {
    return run_tacet_json(
               {"eval", run, "--attention", attention, "--define", "half: attend(q, k, v) / 2"})["loss"]
        .get<double>();
  };
  CHECK(loss("sm_canon_vemb") == Approx(loss("sm")));
  CHECK(loss("sm_gate") == Approx(loss("sm_half")));
  CHECK(loss("sm_gate") != Approx(loss("sm")));
}

TEST_CASE("bench times parts and bases, and counts the products of every call", "[vectors]") {
  const Json rows = run_tacet_json({"bench", "attention", "--attention", "sm,sm_diff,shortconv", "--shape",
                                    "1,2,16,8", "--rounds", "1"})["rows"];
  const auto flop = [&](int row) {
    return rows[row]["gflops"].get<double>() * rows[row]["ms"].get<double>();
  };
  CHECK(flop(1) / flop(0) == Approx(2 * (4 + 8) / 16.0));
  CHECK((rows[2]["gflops"].is_null() && rows[2]["ms"] > 0));
  for (const char* work : {"step", "sample"})
    CHECK(
        run_tacet_json(
            Words{"bench", work, "--attention", "shortconv/sm_diff_canon_vemb_vres", "--rounds", "1"} + sizes)
            .contains("tokens_per_s"));
}

TEST_CASE("a layer is dead only if it has weights, and those of all its calls are zero", "[vectors]") {
  const auto dead = [](const std::string& attention) {
    ModelConfig config = two_layers(attention);
    config.formulas = {{"two", "attend(0 * q, k, v) + attend(k, k, v)"}};
    Transformer model(config);
    model.initialise(0);
    return dead_layers(model, TokenSequence(std::vector<std::int32_t>{1, 2, 3, 4, 5, 6}, 256));
  };
  CHECK(dead("shortconv/pn_tau_diff:start=9") == std::vector<Index>{1});
  CHECK(dead("rela_two").empty());
}

TEST_CASE("a run that diverges names the line of its vector formula", "[vectors]") {
  const TempFolder folder;
  const auto complaint = [&](const std::string& text, const std::string& attention) {
    return run_tacet(Words{"train", "--define", "bad: " + text, "--attention", attention} + small(folder))
        .err;
  };
  CHECK_THAT(complaint("y = attend(q, k, v)\nlog(y) + v", "shortconv/sm_bad"),
             Contains("formula 'bad', line 2, column 1, makes a NaN"));
  CHECK_THAT(complaint("a = learned(0)\nv + sqrt(a) * q", "bad/sm_gate"),
             Contains("line 2, column 5, has no finite gradient"));
}

TEST_CASE("what a vector formula cannot do is refused before any folder is made", "[vectors]") {
  const TempFolder folder;
  const std::string command = GENERATE("train", "compare");
  const auto refused = [&](const Words& words, const std::string& cause) {
    const Outcome outcome = run_tacet(Words{command, "--out", folder / "out"} + words);
    INFO(outcome.err);
    CHECK((outcome.status == 2 && outcome.err.find(cause) != std::string::npos));
    CHECK(!std::filesystem::exists(folder / "out"));
  };
  refused(Words{"--attention", "sm/shortconv", "--window", "4"} + small(folder), "cannot take a window");
  refused(Words{"--attention", "shortconv_gate", "--objective", "masked"} + small(folder), "masked");
  refused(Words{"--attention", "sm_x", "--define", "x: attend(q[:4], k, v)"} + small(folder), "not 4 and 8");
  for (const char* task : {"recall", "decoy", "abstain"}) {
    for (const char* attention : {"sm_gate", "shortconv"})
      refused({"--attention", attention, "--task", task}, "a query for every token");
  }
  refused({"--attention", "sm_vemb", "--task", "track"}, "no token ids");
}

TEST_CASE("a run keeps the text of each part, and notices another", "[vectors]") {
  const TempFolder folder;
  const std::string run = folder / "run";
  const Words train =
      Words{"train", "--define", mine, "--attention", "shortconv/sm_mine_vres"} + small(folder);
  const Json whole = run_tacet_json(train + Words{"--out", folder / "whole"});
  run_tacet_json(train + Words{"--out", run, "--stop-after", "5"});
  CHECK(Json::parse(folder.read("run/config.json"))["model"]["formulas"].size() == 3);
  for (const std::string word : {"mine", "vres"}) {
    const Words other{"--define", word + ": attend(q, k, v)"};
    CHECK(run_tacet(Words{"train", "--resume", "--out", run} + other).refused("another formula '" + word));
    CHECK(run_tacet(Words{"sample", run} + other).refused("of its own"));
  }
  CHECK(run_tacet({"train", "--resume", "--out", run, "--attention", "shortconv/sm_vres_mine"})
            .refused("was started with"));
  CHECK(run_tacet_json({"train", "--resume", "--out", run})["valid_loss"] == whole["valid_loss"]);
  CHECK(run_tacet_json({"eval", run})["loss"].get<double>() ==
        Approx(whole["best_valid_loss"].get<double>()));
}

TEST_CASE("compare tells parts apart by their text and by their order", "[vectors]") {
  const TempFolder folder;
  const auto compare = [&](const std::string& names, const std::string& text) {
    return Words{"compare", "--attention", names,   "--define",    "x: " + text,
                 "--seeds", "1",           "--out", folder / "out"} +
           small(folder);
  };
  const Json first = run_tacet_json(compare("sm_x_vres,sm_vres_x", "attend(q, k, tanh(v))"))["rows"];
  CHECK(first[0]["valid_loss"]["mean"] != first[1]["valid_loss"]["mean"]);
  CHECK(run_tacet_json(compare("sm_x_vres", "attend(q, k, tanh(v))"))["rows"][0]["runs"] == first[0]["runs"]);
  CHECK(run_tacet_json(compare("sm_x_vres", "attend(q, k, sin(v))"))["rows"][0]["runs"] != first[0]["runs"]);
  CHECK(run_tacet(compare("sm_x_fir,sm_fir_x", "attend(q, k, v)")).refused("the same model"));
  CHECK(run_tacet(compare("sm_x,sm_y", "attend(q, k, v)") + Words{"--define", "y: attend(q, k, v)"})
            .refused("the same model"));
}

TEST_CASE("the tasks with a query for every token take vector formulas, and resume with them", "[vectors]") {
  const TempFolder folder;
  const Words track{"train",
                    "--task",
                    "track",
                    "--steps",
                    "4",
                    "--batch",
                    "2",
                    "--define",
                    mine,
                    "--attention",
                    "shortconv_mine_vres"};
  const Json whole = run_tacet_json(track + Words{"--out", folder / "whole"});
  run_tacet_json(track + Words{"--out", folder / "run", "--stop-after", "2"});
  const Words resume{"train", "--resume", "--out", folder / "run"};
  CHECK(run_tacet(resume + Words{"--define", "mine: attend(q, k, v)"}).refused("another formula 'mine'"));
  CHECK(run_tacet_json(resume)["error"] == whole["error"]);

  const Words brief{"--steps", "2", "--batch", "2"};
  const Json mqar =
      run_tacet_json(Words{"train", "--task", "mqar", "--attention", "shortconv/sm_vemb", "--width", "8",
                           "--length", "16", "--pairs", "2", "--vocabulary", "16"} +
                     brief);
  CHECK(mqar["auroc_mass"] == 0.5);
  CHECK(run_tacet_json(Words{"train", "--task", "recall", "--layers", "1", "--attention", "shortconv"} +
                       brief)["dead_rows"] == 0);
}

TEST_CASE("the league tries a defined part on softmax", "[vectors][.slow]") {
  const TempFolder folder;
  const Json rows = run_tacet_json({"reproduce", "league", "--quick", "--define", mine, "--shard", "0/100",
                                    "--out", folder.path()})["rows"];
  CHECK(rows.back()["attention"] == "sm_mine");
  CHECK(std::ranges::count(rows, "shortconv",
                           [](const Json& row) { return row["attention"].get<std::string>(); }) == 0);
}

TEST_CASE("--define and its warnings fit a part", "[vectors]") {
  const TempFolder folder;
  CHECK_THAT(run_tacet(Words{"train", "--define", mine} + small(folder)).err,
             Contains("as in --attention sm_mine"));
  CHECK_THAT(run_tacet(Words{"train", "--define", mine, "--attention", "sm/pn_mine"} + small(folder)).err,
             !Contains("not used"));
  CHECK(run_tacet_json({"explain", "x", "--define", "x:attend(q[:4], k[:4], v)"})["formula"] ==
        "attend(q[:4], k[:4], v)");
  CHECK(run_tacet({"list", "--define", "attend(q[:4], k[:4], v)"}).refused("'NAME: TEXT'"));
}

}  // namespace
}  // namespace tacet::testing::vector_commands
