// Runs of earlier formats. tests/fixtures/README.md has the commands that made the stored ones, and the
// figures are what the program printed then.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "tests/support/data_files.h"
#include "tests/support/small_training.h"

namespace tacet::testing::stored_runs {
namespace {

using apps::Json;

struct StoredRuns : SmallTraining {
  /// Makes the config of "run" that of format 2, with these settings in its `origin`.
  void rewrite_as_format_2(const Json& origin) const {
    Json config = Json::parse(read("run/config.json"));
    config["format_version"] = 2;
    for (const char* added : {"format", "splits", "held_out_sample", "repeats_files"})
      config["origin"].erase(added);
    Json& paths = config["origin"]["data"];
    const Json more(paths.begin() + 1, paths.end());
    paths = Json(paths[0]);
    config["origin"]["more_data"] = more;
    config["origin"].update(origin);
    write("run/config.json", config.dump());
  }

  void copy_fixture(const std::string& name) const {
    std::filesystem::copy(TACET_FIXTURES "/" + name, *this / name, std::filesystem::copy_options::recursive);
  }
};

TEST_CASE_METHOD(StoredRuns, "A stored run whose data is now read differently names the flags to try",
                 "[run]") {
  write("lines.json", R"({"text": ")" + std::string(400, '1') + "2\"}");
  const std::string then = "--data @lines.json --format text";
  const Json loss = run_tacet_json(train(then)).at("valid_loss");
  run_tacet_json(train(then + " --stop-after 4 --out @run"));
  rewrite_as_format_2({{"reader", 2}});
  CHECK(run_tacet(words("train --resume --out @run")).refused("--format text"));
  run_tacet_json(words("train --resume --out @run --stop-after 8 --format text"));
  CHECK(run_tacet_json(words("train --resume --out @run")).at("valid_loss") == loss);
}

TEST_CASE_METHOD(StoredRuns, "A stored run that read a file twice goes on doing so", "[run]") {
  write("copy.txt", read("text.txt"));
  const std::string both = "--data @text.txt --data @copy.txt";
  run_tacet_json(train(both + " --stop-after 4 --out @run"));
  rewrite_as_format_2({{"reader", 2}, {"more_data", Json::array({*this / "text.txt"})}});
  CHECK(run_tacet_json(words("train --resume --out @run")).at("valid_loss") ==
        run_tacet_json(train(both)).at("valid_loss"));
}

TEST_CASE_METHOD(StoredRuns,
                 "A task of format 3 resumes from its folder alone, with its flags and its formula",
                 "[run]") {
  copy_fixture("task-3");
  CHECK(run_tacet(words("train --resume --out @task-3 --outliers 0.2")).refused("outliers 0.1, not 0.2"));
  CHECK(run_tacet(words("eval @task-3")).refused("the run of a task"));
  run_tacet_json(words("train --resume --out @task-3 --stop-after 6"));
  CHECK(Json::parse(read("task-3/config.json"))["task"]["irregular"] == true);
  CHECK(run_tacet_json(words("train --resume --out @task-3")).at("error").get<double>() ==
        Approx(281.120627).epsilon(1e-6));
}

TEST_CASE_METHOD(StoredRuns, "The trials of format 3 are found and checked, of a task and of a text",
                 "[run]") {
  copy_fixture("compare-3");
  copy_fixture("rhyme.txt");
  const auto chosen = GENERATE(table<std::string, double>(
      {{"--task track --steps 4 --batch 2 --attention afa", 309.598894},
       {"--data @rhyme.txt --steps 4 --layers 1 --heads 1 --width 4 --length 8 --batch 2 --lr 0.02 --dropout "
        "0.1 --eval-every 2 --mlp none --attention sm",
        2.53781175}}));
  const Outcome outcome =
      run_tacet(words("compare --seeds 1 --out @compare-3 --json " + std::get<0>(chosen)));
  // Whether a trial is reproduced to the last digits depends on the processor.
  CHECK_THAT(outcome.err, Catch::Contains("seed 0: from another build") && !Catch::Contains("not checked"));
  const Json result = Json::parse(outcome.out);
  CHECK(result["rows"][0][result["metric"].get<std::string>()]["mean"].get<double>() ==
        Approx(std::get<1>(chosen)).epsilon(1e-6));
}

TEST_CASE_METHOD(StoredRuns, "A stored run that took every file for text goes on doing so", "[run]") {
  write("lines.jsonl", read("text.txt"));
  run_tacet_json(train("--data @lines.jsonl --format text --stop-after 4 --force --out @run"));
  rewrite_as_format_2(Json::object());
  CHECK(run_tacet_json(words("train --resume --out @run")).at("finished") == true);
}

TEST_CASE_METHOD(StoredRuns, "A stored run keeps its validation sample", "[run]") {
  std::vector<std::int32_t> ids(400);
  for (std::int32_t i = 0; i < 400; ++i) ids[i] = i * i % 31;
  write("ids/train.bin", bare_id_bytes(ids));
  ids.assign(270000, 1);
  for (std::int32_t i = 270000; i < 300000; ++i) ids.push_back(i % 31);
  write("ids/val.bin", bare_id_bytes(ids));
  write("start.bin", read("ids/val.bin").substr(0, 2 << 18));
  const std::string small = "--layers 1 --heads 1 --width 4 --steps 2 --stop-after 1 --out @run ";
  run_tacet_json(train(small + "--data @ids/train.bin --valid @ids/val.bin"));
  // This is the hash that format 2 stored for these files.
  rewrite_as_format_2({{"reader", 2}, {"fingerprint", "3af6b53628554ed9"}});
  const Json loss = run_tacet_json(words("train --resume --out @run")).at("valid_loss");
  CHECK(run_tacet_json(words("eval @run --weights latest --threads 1 --data @start.bin")).at("loss") == loss);
}

}  // namespace
}  // namespace tacet::testing::stored_runs
