// Runs that began in format 1 or 2, when other rules read their data.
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
    config["origin"].update(origin);
    write("run/config.json", config.dump());
  }

  /// "run" was trained on `then`, which are the tokens that format 2 made of `stored`. Returns the flags that
  /// its message asks for, having checked that they lead to the loss of an unbroken run.
  std::string flags_to_resume(const std::string& stored, const std::string& then) const {
    const Json loss = run_tacet_json(train(then)).at("valid_loss");
    run_tacet_json(train(then + " --force --stop-after 4 --out @run"));
    const Json none = Json::array();
    rewrite_as_format_2({{"reader", 2},
                         {"data", *this / stored},
                         {"more_data", none},
                         {"valid_data", none},
                         {"test_data", none}});
    const Outcome outcome = run_tacet(words("train --resume --out @run"));
    INFO(outcome.err);
    const std::string before_flags = "to resume it, give ";
    REQUIRE(outcome.refused(before_flags));
    std::string flags = outcome.err.substr(outcome.err.find(before_flags) + before_flags.size());
    flags.pop_back();
    run_tacet_json(words("train --resume --out @run --stop-after 8 " + flags));
    CHECK(run_tacet_json(words("train --resume --out @run")).at("valid_loss") == loss);
    for (std::size_t at = flags.find(path()); at != std::string::npos; at = flags.find(path()))
      flags.replace(at, path().size() + 1, "@");
    return flags;
  }

  void write_texts(const std::vector<std::string>& names) const {
    for (const std::string& name : names) write(name, name + read("text.txt"));
  }
};

TEST_CASE_METHOD(StoredRuns, "A stored run says which files of its folder it read", "[run]") {
  write_texts({"books/trainspotting", "books/valley", "books/emma", "sets/corpus", "sets/validset",
               "abc/train", "abc/dev", "abc/test"});
  for (const auto& [folder, files] : {std::pair("books", "--data @books/trainspotting --valid @books/valley"),
                                      {"sets", "--data @sets/corpus --data @sets/validset"},
                                      {"abc", "--data @abc/train --test @abc/test"}})
    CHECK(flags_to_resume(folder, files) == files);

  for (int number = 0; number < 40; ++number) write(fmt::format("many/{}", number), "1 and 2");
  write_texts({"many/val"});
  const std::string most = "--valid @many/val --splits none";
  CHECK(flags_to_resume("many", "--data @many " + most) == most);
}

TEST_CASE_METHOD(StoredRuns, "A stored run that read a file twice goes on doing so", "[run]") {
  write_texts({"linked/a"});
  write("copy", read("linked/a"));
  std::filesystem::create_symlink("a", *this / "linked/b");
  CHECK(flags_to_resume("linked", "--data @linked/a --data @copy") == "--data @linked/a --data @linked/b");
}

TEST_CASE_METHOD(StoredRuns, "A stored run keeps the format in which it read its files", "[run]") {
  write("lines.txt", R"({"text": ")" + read("text.txt"));
  write("lines.json.gz", gzip_bytes(read("lines.txt")));
  CHECK(flags_to_resume("lines.json.gz", "--data @lines.txt --format text") == "--format text");

  // With no `reader`, every file was text.
  write("lines.jsonl", read("lines.txt"));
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
