// Which of the trials in its folder a comparison reuses.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/small_training.h"

namespace tacet::testing::reuse {
namespace {

using apps::Json;
using Catch::Contains;

struct ReuseFixture : SmallTraining {
  const std::string on_text =
      "compare --data @text.txt --layers 1 --heads 1 --width 8 --length 8 --batch 4 --steps 6 --eval-every 3 "
      "--attention sm --seeds 2 --threads 1 --out @out";

  /// Runs the comparison, and then makes its trials look like another build's. Returns the first one's
  /// folder.
  std::string train_as_other_build(const std::string& line) const {
    const Json runs = run_tacet_json(words(line))["rows"][0]["runs"];
    std::vector<std::string> folders;
    for (const std::string run : runs) folders.push_back(run.substr(path().size() + 1));
    for (const std::string& folder : folders) write(folder + "/builds.txt", "another\n");
    return folders[0];
  }
  /// As if that build's code had given a slightly different number.
  void change_number(const std::string& file, const std::string& key) const {
    const std::string text = read(file);
    const std::size_t start = text.find_first_of("0123456789", text.find('"' + key + '"'));
    const std::size_t end = text.find_first_of(",}\n", start);
    const Json changed = std::stod(text.substr(start)) * (1 + 1e-8);
    write(file, text.substr(0, start) + changed.dump() + text.substr(end));
  }
};

TEST_CASE_METHOD(ReuseFixture, "another build's trials are reused once this build has reproduced one",
                 "[compare]") {
  const std::string line = on_text + GENERATE("", " --objective masked", " --preset modern --dropout 0.1");
  const std::string trial = train_as_other_build(line);
  const std::string outcome = read(trial + "/outcome.json");
  CHECK_THAT(run_tacet(words(line)).err,
             Contains("seed 0, 1: from another build, and reproduced") && Contains("nothing to train"));
  CHECK(read(trial + "/outcome.json") == outcome);
  CHECK_THAT(run_tacet(words(line)).err, !Contains("another build"));
}

TEST_CASE_METHOD(ReuseFixture, "trials that this build does not reproduce are set aside and trained again",
                 "[compare]") {
  const std::string trial = train_as_other_build(on_text);
  const Json loss = Json::parse(read(trial + "/outcome.json"))["metrics"]["valid_loss"];
  change_number(trial + GENERATE("/metrics.jsonl", "/outcome.json"), "valid_loss");  // early, or at the end
  const Outcome again = run_tacet(words(on_text + " --json"));
  CHECK_THAT(again.err, Contains("not reproduced") && Contains("2 to train"));
  CHECK(Json::parse(again.out)["rows"][0]["valid_loss"]["seeds"][0] == loss);
  CHECK(std::filesystem::exists(
      *this / ("out/superseded/" + trial.substr(trial.rfind('/')) + "-1/model.safetensors")));
}

TEST_CASE_METHOD(ReuseFixture, "a task's trials from another build are checked too", "[compare]") {
  const std::string line = "compare --task decoy --attention sm --steps 3 --seeds 2 --threads 1 --out @out";
  train_as_other_build(line);
  CHECK_THAT(run_tacet(words(line)).err, Contains("nothing to train"));
  change_number(train_as_other_build(line) + "/outcome.json", "train_loss");
  CHECK_THAT(run_tacet(words(line)).err, Contains("2 to train"));
}

TEST_CASE_METHOD(ReuseFixture, "a shard leaves out another build's trials that it has not checked",
                 "[compare]") {
  train_as_other_build(on_text);
  CHECK(run_tacet_json(words(on_text + " --shard 0/2"))["rows"][0]["finished_seeds"] == Json::array({0}));
}

TEST_CASE_METHOD(ReuseFixture,
                 "a trial of --from is found though its config does not list the trained positions",
                 "[compare]") {
  run_tacet_json(train("--preset modern --out @source"));
  const std::string line =
      "compare --from @source --data @text.txt --steps 2 --attention sink --seeds 1 --out @out";
  const std::string trial = train_as_other_build(line);
  Json config = Json::parse(read(trial + "/config.json"));
  config["model"]["trained_thetas"] = Json::array();
  write(trial + "/config.json", config.dump());
  std::filesystem::rename(*this / trial, *this / "out/trials/sink-seed0-0");
  CHECK_THAT(run_tacet(words(line)).err, Contains("nothing to train"));
}

TEST_CASE_METHOD(ReuseFixture, "a trial of format 2 is found and checked", "[compare]") {
  std::filesystem::copy(TACET_FIXTURES "/compare-2", *this / "out", std::filesystem::copy_options::recursive);
  std::filesystem::copy(TACET_FIXTURES "/rhyme.txt", *this / "rhyme.txt");
  const Outcome outcome = run_tacet(
      words("compare --data @rhyme.txt --layers 1 --heads 1 --width 4 --mlp none --length 8 --batch 2 "
            "--lr 0.02 --steps 4 --eval-every 2 --attention sm --seeds 1 --out @out --json"));
  // Whether it is reproduced to the last digits depends on the processor.
  CHECK_THAT(outcome.err, Contains("sm, seed 0: from another build") && !Contains("not checked"));
  CHECK(Json::parse(outcome.out)["rows"][0]["valid_loss"]["mean"].get<double>() ==
        Approx(2.53599147).epsilon(1e-6));
  CHECK_THAT(outcome.err, Contains("goes on with tiny"));
}

TEST_CASE_METHOD(ReuseFixture, "a comparison uses modern, unless its folder began when tiny was the default",
                 "[compare]") {
  const auto command_of = [&](const std::string& line) {
    return run_tacet_json(words(line))["command"].get<std::string>();
  };
  command_of(on_text + " --preset tiny");
  CHECK_THAT(command_of(on_text), Contains("--preset modern"));
  write("out/.tacet-report", "");  // as earlier releases left it
  for (int again = 0; again < 2; ++again) CHECK_THAT(command_of(on_text), Contains("--preset tiny"));
  CHECK_THAT(command_of(on_text + " --preset modern"), Contains("--preset modern"));
}

}  // namespace
}  // namespace tacet::testing::reuse
