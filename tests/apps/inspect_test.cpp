#include <catch2/catch.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/lab/inspect/show.h"
#include "nn/data/corpus.h"
#include "nn/runs/run.h"
#include "tests/support/program.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {
namespace {

/// An untrained run over bytes, with two layers of two heads. The parameters named are filled with a value.
std::string run_to_inspect(const TempFolder& folder, const std::string& attention,
                           const std::map<std::string, double>& filled = {}) {
  Transformer model(
      {.vocabulary = 256, .length = 40, .layers = 2, .heads = 2, .width = 8, .attention = attention});
  model.initialise(1);
  for (const auto& entry : filled) model.parameters().tensors().at(entry.first).fill(entry.second);
  write_run(folder / "run", model,
            *load_corpus(folder.write("text.txt", std::string(99, 'a')), "byte").tokenizer, true);
  return folder / "run";
}

apps::Json inspected_layers(const std::string& run,
                            const std::string& text = "To be, or not to be: that is") {
  return run_tacet_json({"inspect", run, "--text", text}).at("layers");
}

}  // namespace

TEST_CASE("inspect measures a head that attends evenly", "[inspect]") {
  const TempFolder folder;
  const apps::Json layers =
      inspected_layers(run_to_inspect(folder, "sm", {{"blocks.0.qkv.weight", 0}}), "abcd");
  REQUIRE(layers.size() == 2);
  const apps::Json& head = layers[0]["heads"][1];
  CHECK(head["row_mass"].get<double>() == Approx(1));
  CHECK(head["first_token_mass"].get<double>() == Approx((1. / 2 + 1. / 3 + 1. / 4) / 3));
  CHECK(head["diagonal_weight"] == head["first_token_mass"]);
  for (const char* key : {"dead_rows", "silent_tiles", "score_deviation", "own_cosine"})
    CHECK(head[key] == 0);
  CHECK(layers[1]["score_deviation"] > 0);
  CHECK(layers[1]["largest_activation"] > 0);
}

TEST_CASE("inspect finds dead rows, silent tiles and tau", "[inspect]") {
  const TempFolder folder;
  const apps::Json layers = inspected_layers(run_to_inspect(folder, "pn_tau:start=9/pn_tau:start=-2"));
  for (const char* key : {"dead_rows", "silent_tiles"}) CHECK((layers[0][key] == 1 && layers[1][key] == 0));
  CHECK(layers[0]["heads"][1]["tau"] == 9);
  CHECK(layers[0]["score_mean"].get<double>() == Approx(-9).margin(0.05));
  CHECK(layers[1]["row_mass"].get<double>() == Approx(2 / 2.5).margin(0.01));  // the gate
}

TEST_CASE("one token repeated without positions gives cosines of 1, before xsa", "[inspect]") {
  const TempFolder folder;
  const apps::Json same = inspected_layers(run_to_inspect(folder, "sm_rope_xsa"), "aaaaaa")[0];
  CHECK(same["own_cosine"].get<double>() == Approx(1));
  CHECK(same["value_cosine"].get<double>() == Approx(1));
  CHECK(inspected_layers(folder / "run")[0]["value_cosine"] < 0.9);
}

TEST_CASE("inspect gives AFA's precision and the learned filters", "[inspect]") {
  const TempFolder folder;
  for (const std::string form : {"isotropic", "tensor", "radial", "recursive"}) {
    INFO(form);
    const apps::Json layer = inspected_layers(run_to_inspect(folder, "afa_fir:form=" + form))[1];
    CHECK(layer["precision"].size() == (form == "radial" ? 4 : 2));
    CHECK(layer["precision"][1]["y"][0].get<double>() == Approx(form == "recursive" ? 1 / 1.31 : 1 / 2.62));
    CHECK(layer["decay"][1]["y"][20].get<double>() == Approx(std::exp(-0.05 * 20)));
    CHECK(layer["filter"][0]["y"].size() == 7);
  }
  const apps::Json layers = inspected_layers(run_to_inspect(folder, "sm_morlet/sm_fourier:scales=2"));
  const std::vector<double> wavelet = layers[0]["filter"][0]["y"], response = layers[1]["filter"][1]["y"];
  CHECK(wavelet[4] / wavelet[0] == Approx(std::exp(-0.125) * std::cos(3)));
  CHECK(std::max_element(response.begin(), response.end()) - response.begin() == 2);
}

TEST_CASE("the page keeps the user's text as text", "[inspect]") {
  const TempFolder folder;
  const std::string run = run_to_inspect(folder, "sm");
  const Outcome outcome = run_tacet({"inspect", run, "--text", "<script>é\n", "--out", folder / "page.html"});
  CHECK_THAT(outcome.out, Catch::Contains("cos(y,v)") && Catch::Contains(folder / "page.html"));
  const std::string page = folder.read("page.html");
  CHECK_THAT(page, !Catch::Contains("<script") && Catch::Contains("&lt;script&gt;"));
  for (const char* label : {">&lt;</text>", ">\\xc3</text>", ">↵</text>"})
    CHECK_THAT(page, Catch::Contains(label));
  CHECK(apps::token_label(" a\tvery long token é") == "␣a␉very␣long␣t…");
}

TEST_CASE("inspect makes the folder for its page", "[inspect]") {
  const TempFolder folder;
  run_tacet({"inspect", run_to_inspect(folder, "sm"), "--out", folder / "new/deeper/page.html"});
  CHECK_THAT(folder.read("new/deeper/page.html"), Catch::Contains("Inside sm"));
}

TEST_CASE("inspect cuts a long text into windows, and refuses bad input", "[inspect]") {
  const TempFolder folder;
  const std::string run = run_to_inspect(folder, "sm"), text(90, 'x');
  CHECK(run_tacet_json({"inspect", run, "--text", text})["tokens"] == 90);
  CHECK(run_tacet_json({"inspect", run, "--text", "x"})["tokens"] == 1);
  CHECK(run_tacet_json({"inspect", run})["tokens"] == 8 * 40);
  CHECK_THAT(run_tacet({"inspect", run, "--text", text, "--windows", "1"}).err, Catch::Contains("first 40"));

  CHECK(run_tacet({"inspect", run, "--text", ""}).refused("no token"));
  CHECK(run_tacet({"inspect", run, "--show", "0"}).refused("--show"));
  CHECK(run_tacet({"inspect", run, "--length", "41"}).refused("40 positions"));
  CHECK(run_tacet({"inspect", run, "--out", run + "/model.safetensors"}).refused(".html"));
  CHECK(run_tacet({"inspect", folder / "nothing"}).refused("nothing"));
  run_to_inspect(
      folder, "sm",
      {{"blocks.1.up.weight", 1e38}, {"blocks.1.down.weight", 1e38}, {"blocks.1.norm2.gain", 1e38}});
  CHECK(run_tacet({"inspect", run}).refused("not finite"));
}

TEST_CASE("kurtosis counts outliers, wherever the mean lies", "[inspect]") {
  apps::Distribution found;
  for (int i = 0; i < 100; ++i) found.add(1e9 + (i == 7 ? 10 : 0));
  CHECK(found.mean() - 1e9 == Approx(0.1));
  CHECK(found.deviation() == Approx(std::sqrt(0.99)));
  CHECK(found.kurtosis() == Approx((1 - 3 * 0.0099) / 0.0099));
}

}  // namespace tacet::testing
