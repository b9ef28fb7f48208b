// The commands on data other than one text: what a run stores of it, resuming, and separate documents.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "nn/runs/run.h"
#include "nn/runs/run_config.h"
#include "nn/train/evaluate.h"
#include "tests/emulator/gpu.h"
#include "tests/support/data_files.h"
#include "tests/support/small_training.h"

namespace tacet::testing::data_flags {
namespace {

using apps::Json;
using Catch::Contains;

struct DataFixture : SmallTraining {
  DataFixture() {
    std::string lines;
    std::vector<std::int32_t> ids;
    for (int i = 0; i < 150; ++i) {
      lines += fmt::format("{{\"body\": \"{}+{}\"}}\n", i % 7, i % 13);
      ids.push_back(i * i % 301);
    }
    write("sums.jsonl", lines);
    write("sums.jsonl.gz", gzip_bytes(lines));
    write("ids.bin", bare_id_bytes(ids));
  }

  Json json(const std::string& line) const { return run_tacet_json(words(line + " --threads 1")); }
  Json trained(const std::string& flags) const { return run_tacet_json(train(flags)); }
  bool same_weights(const std::string& one, const std::string& other) const {
    return read(one + "/model.safetensors") == read(other + "/model.safetensors");
  }

  const std::string sums = "--data @sums.jsonl --text-key body ";
};

TEST_CASE_METHOD(DataFixture, "compare keeps documents apart at other lengths too", "[data]") {
  const std::string model = "--layers 1 --heads 1 --width 8 --length 16 --steps 20 --lr 3e-2 --seeds 1 ";
  const Json row = json("compare --attention sm --documents separate --eval-length 16 --out @table " + sums +
                        model)["rows"][0];
  CHECK(row["loss_at_16"]["mean"].get<double>() == Approx(row["best_valid_loss"]["mean"].get<double>()));
}

TEST_CASE_METHOD(DataFixture, "A run remembers its splits, its key and its documents", "[data]") {
  const std::string flags = sums + "--valid @sums.jsonl.gz --test @text.txt --documents separate ";
  const Json whole = trained(flags + "--out @whole");
  trained(flags + "--out @parts --stop-after 4");
  write("sums.txt", "1+2 and 3+4 make 10.");
  CHECK(run_tacet(words("train --resume --out @parts --documents joined")).refused("documents"));
  CHECK(run_tacet(words("train --resume --out @parts --valid @sums.txt")).refused("is not the text"));
  CHECK(json("train --resume --out @parts").at("test_loss") == whole.at("test_loss"));
  CHECK(same_weights("whole", "parts"));

  CHECK(json("eval @whole").at("loss") == whole.at("best_valid_loss"));
  CHECK(json("eval @whole " + sums).at("loss") == whole.at("best_valid_loss"));
  CHECK(json("eval @whole --documents joined").at("loss") != whole.at("best_valid_loss"));
}

TEST_CASE_METHOD(DataFixture, "train says what each split holds", "[data]") {
  write("set/train.txt", std::string(30, 'a'));
  write("set/dev.txt", std::string(20, 'b'));
  write("set/test.txt", std::string(10, 'c'));
  CHECK_THAT(run_tacet(train("--data @set")).err,
             Contains("training: 30 tokens, from " + *this / "set/train.txt") &&
                 Contains("validation: 20 tokens, from " + *this / "set/dev.txt") &&
                 Contains("test: 10 tokens, from " + *this / "set/test.txt"));
  write("set/notes.txt", "d");
  const Outcome mixed = run_tacet(train("--data @set"));
  CHECK((mixed.refused("--valid") && mixed.refused("--splits none")));
}

TEST_CASE_METHOD(DataFixture, "--format and --splits reach every command that reads data", "[data]") {
  write("tables/a.csv", read("text.txt"));
  write("tables/test.csv", read("text.txt"));
  write("both.txt", read("text.txt") + "\n\n" + read("text.txt"));
  const std::string tables = "--data @tables --format text --splits none ";
  const Json loss = trained("--data @both.txt").at("valid_loss");
  CHECK(run_tacet(train("--data @tables --splits none")).refused("--format text"));
  trained(tables + "--out @run --stop-after 4");
  CHECK(json("train --resume --out @run").at("valid_loss") == loss);
  CHECK(json("eval @run " + tables) == json("eval @run --data @both.txt"));

  std::vector<std::string> compare = train(tables + "--attention sm --seeds 1 --out @table --json");
  compare[0] = "compare";
  const Outcome compared = run_tacet(compare);
  CHECK(Json::parse(compared.out)["rows"][0]["valid_loss"]["mean"] == loss);
  CHECK_THAT(compared.err, Contains("validation: ") && Contains("test.csv"));
  CHECK(json("reproduce silence --quick --out @study " + tables).contains("claims"));
  CHECK(run_tacet(words("train --format u8")).refused("--data"));
}

TEST_CASE_METHOD(DataFixture, "eval of the run's own text gives the two parts' losses apart", "[data]") {
  const std::string text = read("text.txt");
  write("ends.txt", text + std::string(text.size() / 9, '1'));
  write("first.txt", read("ends.txt").substr(0, read("ends.txt").size() * 9 / 10));
  const Json run = trained("--data @ends.txt --test @text.txt --out @run");
  std::filesystem::rename(*this / "ends.txt", *this / "moved.txt");
  const Json own = json("eval @run --data @moved.txt");
  CHECK(own.at("valid_loss") == run.at("best_valid_loss"));
  CHECK(own.at("train_loss") == json("eval @run --data @first.txt").at("loss"));
  CHECK_FALSE(json("eval @run --data @text.txt").contains("valid_loss"));

  const Json joined = trained("--data @text.txt --data @moved.txt --out @joined");
  CHECK(json("eval @joined --data @moved.txt").at("valid_loss") == joined.at("best_valid_loss"));
  CHECK_THAT(run_tacet(words("eval @joined --data @text.txt")).err, Contains("no held-out loss"));
  trained("--valid @moved.txt --out @apart");
  CHECK_FALSE(json("eval @apart --data @first.txt --data @moved.txt").contains("train_loss"));
}

TEST_CASE_METHOD(DataFixture, "A pipe trains and resumes, but cannot serve a comparison", "[data]") {
  const std::string text = read("text.txt");
  trained("--out @file");
  trained("--out @pipe --stop-after 4 --data " + FilledPipe(text).path());
  CHECK(run_tacet(words("train --resume --out @pipe")).refused("again with --data"));
  json("train --resume --out @pipe --data " + FilledPipe(text).path());
  CHECK(same_weights("file", "pipe"));
  CHECK(json("eval @pipe --data " + FilledPipe(text).path()) == json("eval @pipe --data @text.txt"));
  CHECK(run_tacet(words("compare --attention sm --out @table --valid -")).refused("save it to a file"));
}

TEST_CASE_METHOD(DataFixture, "Token files with no tokenizer make a model of ids", "[data]") {
  trained("--data @ids.bin --out @run --stop-after 4");
  const Json sampled = json("sample @run --prompt 4,9 --tokens 2");
  CHECK(sampled.at("prompt_ids") == Json{4, 9});
  CHECK(sampled.at("text") ==
        fmt::format(" {} {}", sampled["ids"][0].get<int>(), sampled["ids"][1].get<int>()));
  CHECK(run_tacet(words("eval @run --data @text.txt")).refused("only ids"));
  write("wide.bin", read("ids.bin") + bare_id_bytes({999}));
  CHECK(run_tacet(words("eval @run --data @wide.bin")).refused("id 999"));
  CHECK(run_tacet(train("--data @ids.bin --tokenizer char")).refused("leave that flag out"));

  const std::string bytes = read("ids.bin");
  write("ids.bin", bare_id_bytes({2}) + bytes.substr(2));
  CHECK(run_tacet(words("train --resume --out @run")).refused("is not the text"));
  write("ids.bin", bytes);
  CHECK(json("train --resume --out @run").at("finished") == true);
}

TEST_CASE_METHOD(DataFixture, "Separate documents score as each does alone", "[data]") {
  const std::string attention = GENERATE("sm_rope", "sink_rope_fir", "afa");
  trained(sums + "--out @run --attention " + attention);
  const Run run = load_run(*this / "run");
  const TokenSequence tokens = validation_tokens(*this / "run");
  std::vector<Index> ends = tokens.document_starts();
  REQUIRE(ends.size() > 5);
  ends.push_back(tokens.size() - 1);

  double alone = 0;
  Index start = 0;
  for (const Index end : ends) {
    const Score score = evaluate(*run.model, tokens.part(start, end - start + 1), {.length = tokens.size()});
    alone += score.loss * static_cast<double>(score.tokens) / static_cast<double>(tokens.size() - 1);
    start = end;
  }
  const std::string at_once = fmt::format("eval @run --length {}", tokens.size());
  CHECK(json(at_once + " --documents separate").at("loss").get<double>() == Approx(alone).epsilon(1e-6));
  CHECK(json(at_once).at("loss").get<double>() != Approx(alone).epsilon(1e-5));
}

TEST_CASE_METHOD(DataFixture, "Training keeps documents separate, in parts too", "[data]") {
  const auto training_loss = [&](const std::string& flags) {
    trained(sums + "--force --out @run --eval-every 12 " + flags);
    return Json::parse(read("run/metrics.jsonl")).at("train_loss").get<double>();
  };
  const double separate = training_loss("--documents separate");
  CHECK(training_loss("--documents separate --accumulate 2") == Approx(separate).epsilon(1e-5));
  CHECK(training_loss("") != Approx(separate).epsilon(1e-4));
  CHECK(run_tacet(train(sums + "--documents separate --attention sm_fourier"))
            .refused("keep documents separate"));
  CHECK_THAT(run_tacet(train("--documents separate")).err, Contains("is one document"));
}

TEST_CASE_METHOD(DataFixture, "A captured step follows each batch's documents", "[gpu][data]") {
  use_test_gpu();
  const std::string flags =
      sums + "--documents separate --layers 1 --attention sm_fir --dtype f32 --dropout 0 --accumulate 2 ";
  CHECK(trained(flags + "--device cuda").at("valid_loss").get<double>() ==
        Approx(trained(flags).at("valid_loss").get<double>()).epsilon(1e-4));
}

}  // namespace
}  // namespace tacet::testing::data_flags
