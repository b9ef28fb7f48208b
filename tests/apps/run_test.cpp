// A run's folder: resuming, surviving kills and full disks, and refusing what is damaged.
#include "nn/runs/run.h"

#include <sys/resource.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/cli/interruption.h"
#include "engine/check.h"
#include "engine/io/safetensors.h"
#include "nn/train/training.h"
#include "tests/support/small_training.h"

namespace tacet::testing::runs {
namespace {

using apps::Json;
using Catch::Contains;

struct RunFixture : SmallTraining {
  Json resume(const std::string& folder) const {
    return run_tacet_json(words("train --resume --out @" + folder));
  }

  /// The names of the files that differ, or that only one of the folders has.
  std::string differences(const std::string& one, const std::string& other) const {
    const auto first = files(one), second = files(other);
    auto both = first;
    both.insert(second.begin(), second.end());
    std::string names;
    for (const auto& [name, bytes] : both) {
      if (!first.contains(name) || !second.contains(name) || second.at(name) != bytes) names += name + " ";
    }
    return names;
  }

  void copy(const std::string& from, const std::string& to) const {
    std::filesystem::remove_all(*this / to);
    std::filesystem::copy(*this / from, *this / to);
  }

  void copy_fixture(const std::string& name) const {
    std::filesystem::copy(TACET_FIXTURES "/" + name, *this / name);
  }
};

TEST_CASE_METHOD(RunFixture, "A resumed run ends with the files of an unbroken one", "[run]") {
  const std::string flags =
      GENERATE("--attention pn_fir_tau:warm=8 --seed 3", "--preset wiki --objective masked",
               "--preset modern --warmup 4 --window 4/0 --head-width 6");
  const Json whole = run_tacet_json(train(flags + " --out @whole"));
  for (const int step : {3, 5, 7}) {  // before, at and after a validation
    const Json halted =
        run_tacet_json(train(flags + " --out @parts --resume --stop-after " + std::to_string(step)));
    CHECK(halted.at("steps") == step);
    CHECK(halted.at("finished") == false);
    CHECK(run_tacet_json(words("eval @parts --threads 1")).at("loss") == halted.at("best_valid_loss"));
  }
  for (int again = 0; again < 2; ++again) {  // the second time it has finished already
    CHECK(resume("parts").at("valid_loss") == whole.at("valid_loss"));
    CHECK(differences("whole", "parts") == "");
  }
  run_tacet_json(train(flags + " --out @rarely --eval-every 100"));
  CHECK((read("rarely/model.safetensors") == read("whole/model.safetensors")));
}

TEST_CASE_METHOD(RunFixture, "A signal saves and stops", "[run]") {
  run_tacet_json(train("--out @whole"));
  run_tacet_json(train("--out @run --stop-after 1"));
  const int signal = GENERATE(SIGINT, SIGTERM);
  {
    const internal::RunFolder folder(*this / "run");
    Training training(internal::config_of_run(folder.path()), load_corpus(*this / "text.txt"), Device::cpu);
    training.restore(folder.path());
    const apps::Interruption interruption;
    const auto raise_at_7 = [=](Index step, double, double) {
      REQUIRE((step != 7 || std::raise(signal) == 0));
    };
    CHECK(training.run(&folder, {}, {.after_steps = raise_at_7, .interrupted = apps::Interruption::requested})
              .interrupted);
  }
  CHECK(load_run(*this / "run", {RunWeights::latest}).model->steps_trained() == 7);
  resume("run");
  CHECK(differences("whole", "run") == "");
}

TEST_CASE_METHOD(RunFixture, "A save that is cut short at any point leaves a good run", "[run]") {
  run_tacet_json(train("--out @whole"));
  run_tacet_json(train("--out @early --stop-after 5"));
  run_tacet_json(train("--out @late --stop-after 10"));
  const auto recovers = [&] {
    CHECK(run_tacet(words("eval @cut")).status == 0);
    resume("cut");
    CHECK(differences("whole", "cut") == "");
  };
  SECTION("while the draft is written") {
    copy("early", "cut");
    write("cut/.tacet-saving/model.safetensors", "half");
    recovers();
  }
  SECTION("while its files move into place") {
    const auto saved = files("late");
    for (std::size_t moved = 0; moved < saved.size(); ++moved) {
      copy("early", "cut");
      std::size_t place = 0;
      for (const auto& [name, bytes] : saved)
        write((place++ < moved ? "cut/" : "cut/.tacet-saved/") + name, bytes);
      recovers();
    }
  }
  SECTION("while it replaces another run") {
    run_tacet_json(train("--out @cut --width 8"));
    copy("early", "cut/.tacet-saved");
    write("cut/.tacet-saved/replaces", "");
    recovers();
  }
  SECTION("before the first save") {
    write("cut/.tacet-saving/config.json", "{");
    CHECK(run_tacet(words("train --resume --out @cut")).refused("repeat the command"));
    run_tacet_json(train("--resume --out @cut"));
    recovers();
  }
}

TEST_CASE_METHOD(RunFixture, "A full disk leaves the last save as it was", "[run]") {
  run_tacet_json(train("--out @run --stop-after 5"));
  copy("run", "before");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{read("run/resume.safetensors").size() - 1, usual.rlim_max};  // the weights do fit
  setrlimit(RLIMIT_FSIZE, &small);
  const Outcome resumed = run_tacet(words("train --resume --out @run"));
  const Outcome forced = run_tacet(train("--force --out @run"));
  setrlimit(RLIMIT_FSIZE, &usual);
  CHECK(resumed.status == 1);
  CHECK(forced.status == 1);
  CHECK_THAT(resumed.err, Contains("cannot write"));
  CHECK(differences("before", "run") == "");
}

TEST_CASE_METHOD(RunFixture, "A run that diverges says where, and keeps weights that work", "[run]") {
  const Outcome outcome =
      run_tacet(train(std::string("--lr 1e9 --out @run --save-every ") + GENERATE("1", "100")));
  CHECK(outcome.status == 1);
  const Index step = diverged_at(*this / "run").value_or(-1);
  CHECK_THAT(outcome.err, Contains("diverged at step " + std::to_string(step)));
  CHECK(run_tacet_json(words("eval @run --weights latest")).at("steps") < step);
  run_tacet_json(train("--force --out @run"));
  CHECK_FALSE(diverged_at(*this / "run"));
}

TEST_CASE_METHOD(RunFixture, "A loss that ends above 10^4 is a divergence, though it is finite", "[run]") {
  const Outcome outcome = run_tacet(train("--lr 100 --weight-decay 0 --out @run"));
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.err, Contains("diverged by step 12: the loss ended at"));
  CHECK(diverged_at(*this / "run") == 12);
}

TEST_CASE_METHOD(RunFixture, "A run changes only when asked, and only its own files do", "[run]") {
  run_tacet_json(train("--out @run --stop-after 5"));
  write("run/notes.txt", "mine");
  write("other.txt", read("text.txt") + "1");
  copy("run", "before");
  CHECK(run_tacet(train("--out @run")).refused("--resume"));
  for (const char* flags : {"--steps 13", "--lr 0.02", "--seed 1", "--width 32", "--attention pn",
                            "--preset char", "--data @other.txt", "--from @before"}) {
    INFO(flags);
    CHECK(run_tacet(words(std::string("train --resume --out @run ") + flags)).refused("--from"));
  }
  {
    const internal::RunFolder held(*this / "run");
    CHECK(run_tacet(train("--out @run --resume")).refused("another process"));
    CHECK(run_tacet(train("--out @run --force")).refused("another process"));
  }
  CHECK(differences("before", "run") == "");

  run_tacet_json(train("--out @run --force --width 8 --stop-after 1"));
  run_tacet_json(train("--out @fresh --width 8 --stop-after 1"));
  CHECK(differences("fresh", "run") == "notes.txt ");
  write("theirs/config.json", R"({"model_type": "gpt2"})");
  CHECK(run_tacet(train("--out @theirs --force")).refused("another program"));
}

TEST_CASE_METHOD(RunFixture, "A damaged run is refused by name", "[run]") {
  run_tacet_json(train("--out @good"));
  const auto refused = [&](const std::string& cause, const std::string& command = "eval @run") {
    const Outcome outcome = run_tacet(words(command));
    INFO(outcome.err);
    CHECK(outcome.refused(cause));
    copy("good", "run");
  };
  refused("no run folder");
  const std::vector<std::array<std::string, 3>> edits{
      {"\"format_version\": 4", "\"format_version\": 5", "format_version 5"},
      {"format_version", "version", "tacet import"},
      {"{", "[", "config.json"},
      {"{", "{" + std::string(1 << 20, ' '), "at most"},
      {"\"sm\"", std::string(50000, '[') + std::string(50000, ']'), "model.attention"},
      {"\"width\": 16", "\"width\": 1048576", "has shape"},
      {"\"width\": 16", "\"width\": 16.5", "model.width"},
      {"\"width\": 16", "\"width\": 18446744073709551615", "width"},
      {"\"layers\": 2", "\"layers\": 1", "no place"},
      {"\"layers\": 2", "\"layers\": 3", "is missing"},
      {"\"heads\": 2,", "", "model.heads"},
      {"\"next\"", "\"last\"", "objective"},
      {"\"causal\": true", "\"causal\": false", "objective"}};
  for (const auto& [old, replacement, cause] : edits) {
    edit("run/config.json", old, replacement);
    refused(cause);
  }
  for (const std::string name : {"best.safetensors", "model.safetensors", "vocabulary.json",
                                 "valid.safetensors", "resume.safetensors"}) {
    write("run/" + name, read("good/" + name).substr(0, read("good/" + name).size() / 2));
    refused(name, name == "resume.safetensors" ? "train --resume --out @run" : "eval @run");
  }
  const auto weights = load_tensors(*this / "run/best.safetensors");
  weights.at("norm.gain").fill(NAN);
  save_tensors(*this / "run/best.safetensors", weights);
  refused("not finite");
}

TEST_CASE_METHOD(RunFixture, "Weights from elsewhere make a run", "[run]") {
  run_tacet_json(train("--out @run"));
  const Run run = load_run(*this / "run", {RunWeights::latest});
  write_run(*this / "copy", *run.model, *run.tokenizer);
  CHECK_THROWS_WITH(write_run(*this / "copy", *run.model, *run.tokenizer), Contains("already holds"));
  // Another program may drop the metadata, widen the type, and add tensors of its own.
  std::map<std::string, Tensor> weights{{"notes", Tensor::zeros({2})}};
  for (const auto& [name, tensor] : load_tensors(*this / "copy/model.safetensors"))
    weights[name] = tensor.copy(DType::f64, Device::cpu);
  save_tensors(*this / "copy/model.safetensors", weights);
  CHECK(open_run(*this / "copy").model->parameters().flat().values() ==
        run.model->parameters().flat().values());
  CHECK(run_tacet(words("eval @copy")).refused("--data"));
  CHECK(run_tacet(words("train --resume --out @copy")).refused("--from"));
  CHECK(run_tacet(words("train --from @copy --data @text.txt --steps 2")).status == 0);
}

// The figures are what the program printed when it wrote the fixtures; tests/fixtures/README.md has the
// commands.
TEST_CASE_METHOD(RunFixture, "A run of format 1 opens, evaluates and resumes", "[run]") {
  copy_fixture("run-1");
  copy_fixture("rhyme.txt");
  CHECK(run_tacet_json(words("eval @run-1 --weights latest")).at("loss").get<double>() ==
        Approx(2.4836791).epsilon(1e-5));
  const Json resumed = run_tacet_json(words("train --resume --out @run-1 --data @rhyme.txt"));
  CHECK(resumed.at("steps") == 20);
  // Format 1 drew other dropout bits. This is what the program of format 3 gave when told to draw today's.
  CHECK(resumed.at("valid_loss").get<double>() == Approx(2.4919110).epsilon(1e-4));
}

TEST_CASE_METHOD(RunFixture, "A run of format 2 opens, evaluates, and resumes once its files are named",
                 "[run]") {
  copy_fixture("run-2");
  copy_fixture("verses");
  CHECK(run_tacet_json(words("eval @run-2 --weights latest")).at("loss").get<double>() ==
        Approx(2.3219334).epsilon(1e-5));
  const std::string files = "--data @verses/train.jsonl --valid @verses/valdata.jsonl";
  CHECK(run_tacet(words("train --resume --out @run-2 --data @verses")).refused("--valid"));
  const Json resumed = run_tacet_json(words("train --resume --out @run-2 " + files));
  CHECK(resumed.at("steps") == 20);
  CHECK(resumed.at("valid_loss").get<double>() == Approx(2.2809106).epsilon(1e-4));
}

}  // namespace
}  // namespace tacet::testing::runs
