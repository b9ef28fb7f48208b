// `tacet train` and `tacet eval`, as a user calls them.
#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "nn/runs/run.h"
#include "nn/train/presets.h"
#include "tests/support/small_training.h"

namespace tacet::testing::train_and_eval {
namespace {

using apps::Json;
using Catch::Contains;

struct Refusal {
  const char *flags, *cause;
};

TEST_CASE_METHOD(SmallTraining, "A run learns, and stands alone", "[train]") {
  const std::string flags =
      GENERATE("--attention pn_fir_tau:warm=100", "--attention sm/sm_xsa --kv-heads 1 --window 4",
               "--objective masked", "--preset wiki", "--tokenizer byte --accumulate 2");
  INFO(flags);
  const Json start = run_tacet_json(train(flags + " --lr 0"));
  const Json trained = run_tacet_json(train(flags + " --steps 40 --eval-every 15 --out @run"));
  CHECK(trained.at("valid_loss") < start.at("valid_loss").get<double>() - 0.1);
  CHECK(trained.at("steps") == 40);
  CHECK(trained.at("device") == "cpu");
  for (const char* key : {"ms_per_step", "tokens_per_s", "peak_mib", "parameters", "seconds"})
    CHECK(trained.at(key) > 0);
  CHECK_FALSE(trained.contains("hidden_future_loss"));

  std::filesystem::remove(*this / "text.txt");
  std::filesystem::rename(*this / "run", *this / "moved");
  const Json best = run_tacet_json(words("eval @moved --threads 1"));
  CHECK(best.at("loss") == trained.at("best_valid_loss"));
  CHECK(best.at("perplexity").get<double>() == Approx(std::exp(best.at("loss").get<double>())));
  CHECK(run_tacet_json(words("eval @moved --threads 1 --weights latest")).at("loss") ==
        trained.at("valid_loss"));
}

TEST_CASE_METHOD(SmallTraining, "The test loss is that of the best weights", "[train]") {
  // The better the model learns this text, the worse it does on the other two.
  write("data/train.txt", "abcabcabcabcabcabcabcabc");
  write("data/valid.txt", "acbacbacbacbacb");
  write("data/test.txt", "cbacbacbacbacba");
  const Json trained = run_tacet_json(train("--data @data --eval-every 2 --out @run"));
  CHECK(trained.at("best_valid_loss") < trained.at("valid_loss"));
  CHECK(run_tacet_json(words("eval @run --threads 1 --data @data/test.txt")).at("loss") ==
        trained.at("test_loss"));
  CHECK(run_tacet_json(words("eval @run --threads 1 --data @data")).at("loss") ==
        trained.at("best_valid_loss"));
}

TEST_CASE_METHOD(SmallTraining, "Bad input is refused before anything is written", "[train]") {
  write("empty.txt", "");
  write("short.txt", "too short for a window");
  const Refusal bad = GENERATE(values<Refusal>({{"--data @missing.txt", "missing.txt"},
                                                {"--data @empty.txt", "empty"},
                                                {"--data @short.txt", "short.txt"},
                                                {"--attention pn_fri", "fir"},
                                                {"--attention sm/sm/sm", "3 variants"},
                                                {"--attention sm_rope --width 6", "even"},
                                                {"--preset tine", "'tiny'"},
                                                {"--tokenizer letters", "letters"},
                                                {"--heads 3", "divide"},
                                                {"--kv-heads 0", "--kv-heads"},
                                                {"--steps 0", "--steps"},
                                                {"--steps 3000000000", "steps"},
                                                {"--batch 0", "batch"},
                                                {"--length 0", "length"},
                                                {"--accumulate 3", "divide"},
                                                {"--lr -1", "--lr"},
                                                {"--dropout 1", "dropout"},
                                                {"--window -1", "window"},
                                                {"--eval-every 0", "eval-every"},
                                                {"--stop-after 0", "--stop-after"},
                                                {"--dtype f16", "bf16"},
                                                {"--width 1048576", "GiB"},
                                                {"--batch 16777216 --width 4096", "GiB"},
                                                {"--from @nowhere", "nowhere"},
                                                {"--resume --force", "only one"},
                                                {"--task recall", "--data"},
                                                {"--attention sm,pn", "`tacet compare` takes several"},
                                                {"--irregular", "--task"},
                                                {"--out @text.txt", "is a file"}}));
  const Outcome outcome = run_tacet(train(std::string("--out @run ") + bad.flags));
  INFO(bad.flags << ": " << outcome.err);
  CHECK(outcome.refused(bad.cause));
  CHECK_FALSE(std::filesystem::exists(*this / "run"));
}

TEST_CASE_METHOD(SmallTraining, "A run in bf16 follows the one in f32, and resumes exactly",
                 "[train][bf16]") {
  // A recurrence that ends in `norm` would not do: rounding can flip the sign of its first token's output.
  const std::string flags =
      std::string("--preset modern --attention ") + GENERATE("pn_fir_tau", "fox", "linear");
  const double wide = run_tacet_json(train(flags + " --out @wide")).at("valid_loss");
  const Json whole = run_tacet_json(train(flags + " --dtype bf16 --out @whole"));
  CHECK(whole.at("valid_loss") != wide);
  CHECK(whole.at("valid_loss").get<double>() == Approx(wide).epsilon(1e-2));

  run_tacet_json(train(flags + " --dtype bf16 --out @parts --stop-after 3"));
  run_tacet_json(words("train --threads 1 --resume --out @parts"));
  CHECK((files("parts") == files("whole")));
  CHECK(run_tacet_json(words("eval @whole --dtype bf16 --threads 1")).at("loss") ==
        whole.at("best_valid_loss"));
  CHECK(run_tacet(words("sample @whole --dtype bf16 --tokens 5")).status == 0);
}

TEST_CASE("A preset without steps asks for them, and --resume for a run", "[train]") {
  CHECK(run_tacet({"train", "--preset", "gpt2"}).refused("--steps"));
  CHECK(run_tacet({"train", "--resume"}).refused("--out"));
}

TEST_CASE("The presets have the sizes of the published models", "[train]") {
  const auto parameters = [](const std::string& name) {
    ModelConfig config = find_preset(name).recipe.model;
    config.vocabulary = find_preset(name).usual_vocabulary;
    return Transformer(config).parameters().count();
  };
  CHECK(parameters("char") == 6 * (12 * 384 * 384 + 2 * 384) + (65 + 256 + 1) * 384);
  CHECK(parameters("gpt2") == 12 * (12 * 768 * 768 + 2 * 768) + (50304 + 1024 + 1) * 768);
  CHECK(parameters("modern") == 4 * ((4 * 128 + 3 * 352 + 2) * 128 + 2 * 32) + (65 + 1) * 128);
  CHECK(parameters("wiki") == 6 * (12 * 64 * 64 + 9 * 64) + (23168 + 256 + 2) * 64);
}

TEST_CASE_METHOD(SmallTraining, "Flags bend the schedule in proportion", "[train]") {
  run_tacet_json(train("--steps 30 --stop-after 1 --out @run"));
  const AdamWConfig optimiser = load_run(*this / "run").recipe.optimiser;
  CHECK(optimiser.warm_up == 3);
  CHECK(optimiser.last_rate == Approx(0.001));
}

TEST_CASE_METHOD(SmallTraining, "A run stores its block and its optimiser, in a format that says so",
                 "[train]") {
  run_tacet_json(
      train("--norm rms --mlp relu2 --mlp-width 24 --head-width 6 --qk-norm on --positions rope --window 4/0 "
            "--optimizer muon --weight-decay 0.02 --warmup 7 --schedule wsd --out @run"));
  const Recipe recipe = load_run(*this / "run").recipe;
  const ModelConfig& model = recipe.model;
  CHECK((model.norm == Norm::rms && model.mlp == nn::MlpKind::relu2 && model.qk_norm));
  CHECK((model.mlp_width == 24 && model.head_width == 6 && model.windows == std::vector<Index>{4, 0}));
  CHECK(model.variants()[0].has("rope"));
  CHECK((recipe.method == Method::muon && recipe.optimiser.schedule == Schedule::wsd));
  CHECK((recipe.optimiser.decay == 0.02 && recipe.optimiser.warm_up == 7));

  CHECK(run_tacet(words("train --resume --out @run --norm layer")).refused("norm"));
  CHECK(run_tacet(words("train --resume --out @run --optimizer adamw")).refused("optimizer"));
  CHECK(run_tacet(words("train --from @run --data @text.txt --mlp gelu")).refused("keeps its model"));
  for (const std::string flags :
       {"--window 4/x", "--window 1/2/3", "--warmup 13", "--mlp none --mlp-width 3", "--head-width 0"})
    CHECK(run_tacet(train(flags)).refused(split(flags, ' ')[0].substr(2)));
}

TEST_CASE_METHOD(SmallTraining, "--from gives the loss before the first step", "[train]") {
  run_tacet_json(train("--preset modern --out @run"));
  const double swapped = run_tacet_json(words("eval @run --attention sink --threads 1")).at("loss");
  const Json tuned = run_tacet_json(train("--from @run --attention sink"));
  CHECK(tuned.at("start_valid_loss") == swapped);
  CHECK(tuned.at("valid_loss") < swapped);
}

TEST_CASE_METHOD(SmallTraining, "Leaks and dead layers are named", "[train]") {
  CHECK_THAT(run_tacet(train("")).err, !Contains("warning"));
  CHECK_THAT(run_tacet(train("--attention sm_fourier --objective masked")).err, !Contains("warning"));
  CHECK_THAT(
      run_tacet(train("--attention sm/pn_tau:start=100")).err,
      Contains("layer 1 are dead") && Contains("`start`") && Contains("`warm`") && !Contains("layer 0"));
  for (const auto& line : {train("--attention sm_fourier --out @run"), words("eval @run")}) {
    const Outcome outcome = run_tacet(line);
    CHECK_THAT(outcome.err, Contains("reads the future"));
    CHECK_THAT(outcome.out, Contains("hidden_future_loss"));
  }
}

TEST_CASE_METHOD(SmallTraining, "eval changes the text, the windows and the attention", "[train]") {
  run_tacet_json(train("--steps 60 --eval-every 60 --out @run"));
  const auto eval = [&](const std::string& flags) {
    return run_tacet_json(words("eval @run --threads 1 " + flags));
  };
  const double loss = eval("").at("loss");
  CHECK(eval("--data @text.txt").at("tokens") == read("text.txt").size() - 1);
  CHECK(eval("--window 8").at("loss").get<double>() == Approx(loss));
  CHECK(eval("--attention sm_o").at("loss").get<double>() == Approx(loss).epsilon(1e-3));
  for (const char* flags : {"--window 1", "--int8", "--attention pn_fir_tau", "--attention sm_rope"})
    CHECK(eval(flags).at("loss") != loss);
  CHECK(eval("--gap").at("gap") > 0.5);
  const Json rows = eval("--length 2,8").at("rows");
  CHECK(rows.at(0).at("loss") > loss);
  CHECK(rows.at(1).at("loss") == loss);

  write("one.txt", "a");
  write("foreign.txt", "1 and ß");
  for (const Refusal bad : {Refusal{"--length 8,9", "8 positions"},
                            {"--length 0", "--length"},
                            {"--window -1", "--window"},
                            {"--data @one.txt", "too short"},
                            {"--data @foreign.txt", "ß"},
                            {"--attention smm", "'sm"}}) {
    INFO(bad.flags);
    CHECK(run_tacet(words(std::string("eval @run ") + bad.flags)).refused(bad.cause));
  }
  run_tacet_json(train("--attention sm_rope --out @rope"));
  CHECK(run_tacet_json(words("eval @rope --length 64")).at("tokens") == eval("").at("tokens"));
}

TEST_CASE_METHOD(SmallTraining, "--from starts at a run's weights, under any attention", "[train]") {
  run_tacet_json(train("--out @run"));
  const std::string from = "train --threads 1 --from @run --data @text.txt ";
  for (const std::string change : {"", "--attention pn_fir_tau", "--attention sm_rope", "--length 4"}) {
    INFO(change);
    CHECK(run_tacet_json(words(from + "--lr 0 --force --out @next " + change)).at("valid_loss") ==
          run_tacet_json(words("eval @run --threads 1 " + change)).at("loss"));
    CHECK(run_tacet(words("train --resume --out @next")).status == 0);
  }
  CHECK(run_tacet(words("train --from @run")).refused("name a text with --data"));
  CHECK(run_tacet(words(from + "--width 32")).refused("width 16, not 32"));
  CHECK(run_tacet(words(from + "--length 9")).refused("8 positions"));
  CHECK(run_tacet(words(from + "--objective masked")).refused("objective"));
}

TEST_CASE("A task with a whole transformer trains in bf16", "[train][bf16]") {
  const char* task = GENERATE("mqar", "parity");
  const auto loss_in = [&](const char* dtype) -> double {
    return run_tacet_json({"train", "--task", task, "--steps", "3", "--batch", "4", "--dtype", dtype})
        .at("train_loss");
  };
  const double wide = loss_in("f32");
  const double narrow = loss_in("bf16");
  CHECK(narrow != wide);
  CHECK(narrow == Approx(wide).epsilon(1e-2));
}

TEST_CASE("train hands a task over", "[train]") {
  const Json result =
      run_tacet_json({"train", "--task", "decoy", "--steps", "3", "--batch", "4", "--threads", "1"});
  CHECK(result.at("steps") == 3);
  CHECK(result.contains("accuracy"));
}

}  // namespace
}  // namespace tacet::testing::train_and_eval
