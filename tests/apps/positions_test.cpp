// Positions are said and never inferred: in new runs, under trained weights, and in runs of earlier formats.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/support/small_training.h"

namespace tacet::testing::positions {
namespace {

using apps::Json;

struct PositionsFixture : SmallTraining {
  Json json(const std::string& line) const { return run_tacet_json(words(line)); }

  void copy_fixture(const std::string& name) const {
    std::filesystem::copy(TACET_FIXTURES "/" + name, *this / name, std::filesystem::copy_options::recursive);
  }
};

TEST_CASE_METHOD(PositionsFixture, "a formula that only mentions lag trains as softmax does", "[positions]") {
  const std::string flags = GENERATE("--preset modern", "--preset tiny");
  write("idle.attn", "softmax(s + 0*lag)");
  const Json softmax = run_tacet_json(train(flags + " --out @softmax --attention sm"));
  const Json idle = run_tacet_json(train(flags + " --out @idle --attention idle --define @idle.attn"));
  CHECK(idle.at("parameters") == softmax.at("parameters"));
  CHECK(idle.at("valid_loss").get<double>() == Approx(softmax.at("valid_loss").get<double>()).epsilon(1e-5));
}

TEST_CASE_METHOD(PositionsFixture, "another attention under trained weights keeps each layer's rope",
                 "[positions]") {
  write("idle.attn", "own_positions = 1\nsoftmax(s + 0*lag)");
  const Json trained =
      run_tacet_json(train("--layers 2 --lr 0.02 --attention sm_rope:theta=50/sm_nope --out @run"));
  CHECK(trained.at("resolved") == "sm_rope:theta=50/sm_nope");
  const double loss = trained.at("best_valid_loss");

  const Json idle = json("eval @run --attention idle --define @idle.attn");
  CHECK(idle.at("resolved") == "idle_rope:theta=50/idle");
  CHECK(idle.at("loss").get<double>() == Approx(loss).epsilon(1e-6));
  CHECK(json("eval @run --attention sm_nope").at("loss").get<double>() != Approx(loss).epsilon(1e-6));

  run_tacet_json(train("--layers 2 --from @run --attention sink --out @tuned"));
  CHECK(json("eval @tuned").at("resolved") == "sink_rope:theta=50/sink");
}

TEST_CASE_METHOD(PositionsFixture, "fine-tuning on shorter windows keeps the whole position table",
                 "[positions]") {
  run_tacet_json(train("--length 16 --out @long"));
  run_tacet_json(train("--from @long --length 4 --out @short"));
  CHECK(json("eval @short --length 16").at("length") == 16);
  CHECK(run_tacet(words("eval @short --length 17")).refused("learned 16 positions"));
  json("export @short --out @exported");
  CHECK(Json::parse(read("exported/config.json")).at("n_positions") == 16);
}

// The figures are what the program printed when it wrote the fixtures; tests/fixtures/README.md has the
// commands.
TEST_CASE_METHOD(PositionsFixture, "a run of format 2 keeps its positions, though its formula is called nope",
                 "[positions]") {
  copy_fixture("lag-2");
  copy_fixture("rhyme.txt");
  const Json opened = json("eval @lag-2");
  CHECK(opened.at("resolved") == "nope_nope/sm_rope");
  CHECK(opened.at("loss").get<double>() == Approx(2.53505714).epsilon(1e-6));
  json("train --resume --out @lag-2 --data @rhyme.txt --stop-after 6");
  CHECK(json("train --resume --out @lag-2 --data @rhyme.txt").at("valid_loss").get<double>() ==
        Approx(2.51352018).epsilon(1e-6));
  CHECK(
      run_tacet({"explain", "nope", "--define", "nope: softmax(s)"}).refused("taken by a hand-written part"));
}

TEST_CASE_METHOD(PositionsFixture, "a task of format 2 resumes with the positions that it began with",
                 "[positions]") {
  copy_fixture("task-2");
  write("far.attn", "softmax(s - lag / 8)");
  const std::string task =
      "train --task mqar --positions rope --layers 1 --width 4 --length 16 --pairs 2 --vocabulary 16 --batch "
      "2 "
      "--steps 8 --define @far.attn --attention far --threads 1 --resume ";
  json(task + "--out @task-2 --stop-after 6");
  const Json resumed = json(task + "--out @task-2");
  CHECK(resumed.at("resolved") == "far_nope");
  CHECK(resumed.at("train_loss").get<double>() == Approx(2.74889016).epsilon(1e-6));
  CHECK(json(task + "--out @new").at("resolved") == "far_rope");
}

TEST_CASE_METHOD(PositionsFixture,
                 "a task resumes with its stored formula, though the bundled one has changed",
                 "[positions]") {
  write("alibi.attn", "# the authors' earlier slopes\nsoftmax(s - lag / 3)\n");
  const std::string task = "train --task track --steps 6 --batch 2 --attention alibi --threads 1 ";
  const Json whole = json(task + "--define @alibi.attn --out @whole");
  json(task + "--define @alibi.attn --out @parts --stop-after 3");
  CHECK(json(task + "--out @parts --resume").at("error") == whole.at("error"));
}

}  // namespace
}  // namespace tacet::testing::positions
