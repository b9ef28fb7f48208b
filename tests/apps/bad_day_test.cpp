// Slips in a command line, odd names, closed streams, caps and signals.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "apps/cli/interruption.h"
#include "apps/lab/compare/child.h"
#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/runs/run.h"
#include "nn/train/training.h"
#include "tests/support/small_training.h"

namespace tacet::testing::bad_day {
namespace {

using Catch::Contains;

struct BadDay : SmallTraining {
  /// The real program, from a shell in this folder: `before tacet WORDS after`. Its errors go to the file
  /// "err".
  int in_shell(const std::string& before, const std::vector<std::string>& line,
               const std::string& after) const {
    const std::string command = apps::shell_command(line).substr(std::string("tacet").size());
    const std::string all = fmt::format("cd '{}'; {} timeout -s KILL 60 '{}' {} 2>'{}' {}", path(), before,
                                        TACET_PROGRAM_PATH, command, *this / "err", after);
    return WEXITSTATUS(std::system(all.c_str()));  // NOLINT(cert-env33-c)
  }

  std::vector<std::string> compare(const std::string& more) const {
    std::vector<std::string> line = train(more + " --out @out");
    line[0] = "compare";
    return line;
  }

  std::vector<std::string> trials() const {
    std::vector<std::string> found;
    std::error_code none_yet;
    for (const auto& entry : std::filesystem::directory_iterator(*this / "out/trials", none_yet))
      found.push_back(entry.path());
    return found;
  }
};

TEST_CASE_METHOD(BadDay, "Texts and variants that are given twice are joined", "[bad_day]") {
  write("more.txt", "Other letters, in another text.");
  write("both.txt", read("text.txt") + "\n\n" + read("more.txt"));
  const apps::Json loss = run_tacet_json(train("--data @both.txt"))["valid_loss"];
  run_tacet_json(train("--data @text.txt --data @more.txt --out @run --stop-after 3"));
  CHECK(run_tacet_json(words("train --resume --out @run"))["valid_loss"] == loss);
  CHECK(run_tacet_json(words("eval @run --data @text.txt --data @more.txt"))["loss"] ==
        run_tacet_json(words("eval @run --data @both.txt"))["loss"]);

  const apps::Json rows = run_tacet_json(
      compare("--attention sm --attention pn --seeds 1 --data @text.txt --data @more.txt"))["rows"];
  REQUIRE(rows.size() == 2);
  CHECK(rows[0]["valid_loss"]["mean"] == loss);
}

TEST_CASE_METHOD(BadDay, "Without --out, each training gets a new folder under runs", "[bad_day]") {
  const std::vector<std::string> task = words("train --device cpu --threads 1 --task decoy --steps 2 --json");
  CHECK(in_shell("", train("--device cpu --heads 3"), "") == 2);
  CHECK(in_shell("", words("train --device cpu --task decoy --attention nothing"), "") == 2);
  CHECK_FALSE(std::filesystem::exists(*this / "runs"));

  std::vector<std::thread> together;
  for (const char* result : {">a.json", ">b.json"})
    together.emplace_back([&, result] { in_shell("", train("--device cpu --json"), result); });
  together.emplace_back([&] { in_shell("", task, ">task.json"); });
  for (std::thread& thread : together) thread.join();
  std::set<std::string> folders;
  for (const char* name : {"a.json", "b.json", "task.json"}) {
    const apps::Json result = apps::Json::parse(read(name));
    const std::string folder = result.at("out");
    folders.insert(folder);
    CHECK(holds_run(*this / folder));
    if (result.contains("valid_loss"))
      CHECK(run_tacet_json(words("eval --threads 1 @" + folder)).at("loss") == result.at("best_valid_loss"));
  }
  CHECK(folders == std::set<std::string>{"runs/train-1", "runs/train-2", "runs/train-3"});
}

TEST_CASE_METHOD(BadDay, "Of any other flag the last counts, with a warning", "[bad_day]") {
  const Outcome outcome = run_tacet(train("--steps 3 --steps 2 --json"));
  CHECK(apps::Json::parse(outcome.out)["steps"] == 2);
  CHECK_THAT(outcome.err, Contains("warning: --steps is given more than once"));
  CHECK(run_tacet(train("--steps 3 --steps 0")).refused("--steps"));
}

TEST_CASE_METHOD(BadDay, "A decimal comma is not a list", "[bad_day]") {
  for (const char* flags : {"sm --lr 0,001", "sm --steps 2,000", "pn:gamma=0,05"})
    CHECK(run_tacet(compare(std::string("--attention ") + flags)).refused("decimal point"));
  CHECK_THAT(run_tacet(compare("--attention sm --seeds 1 --lr 1,5e-3")).err, Contains("the list 1 and 5e-3"));
}

TEST_CASE_METHOD(BadDay, "A suggestion is made only when it is near", "[bad_day]") {
  CHECK(run_tacet(train("--momentum 5")).refused("'--momentum'; see --help"));
  CHECK(run_tacet(train("--setps 5")).refused("did you mean '--steps'"));
  CHECK(run_tacet(words("sample @run --temp=1")).refused("did you mean '--temperature'"));
  CHECK(run_tacet({"finetune"}).refused("'finetune'; there are train"));
}

TEST_CASE_METHOD(BadDay, "A trial counts only if it read the comparison's text and weights", "[bad_day]") {
  const bool changes_text = GENERATE(true, false);
  run_tacet_json(train("--out @start"));
  const std::vector<std::string> line =
      compare("--attention sm --seeds 3 --steps 600 --eval-every 600 --from @start");
  const std::string text = read("text.txt");
  run_tacet_json(train("--out @other --seed 1"));

  apps::Child child(line);
  while (trials().empty() && !child.has_ended()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  if (changes_text) {
    internal::write_file(*this / "text.txt", text + text);
  } else {
    std::filesystem::rename(*this / "other/best.safetensors", *this / "start/best.safetensors");
  }
  CHECK_THROWS_WITH(child.result(), Contains("changed during the comparison"));
  CHECK(apps::Json::parse(read("out/results.json"))["rows"][0]["pending"] > 0);

  write("text.txt", text);
  const apps::Json again = run_tacet_json(line)["rows"][0]["valid_loss"];
  std::filesystem::remove_all(*this / "out");
  CHECK(run_tacet_json(line)["rows"][0]["valid_loss"] == again);
}

TEST_CASE_METHOD(BadDay, "A stored trial is judged by its run", "[bad_day]") {
  const std::vector<std::string> line = compare("--attention sm --seeds 1");
  run_tacet_json(line);
  const std::string trial = std::filesystem::relative(trials().at(0), path());
  CHECK_THAT(run_tacet(line).err, Contains("nothing to train"));
  edit(trial + "/config.json", "\"fingerprint\": \"", "\"fingerprint\": \"0");
  const Outcome outcome = run_tacet(line);
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.err, Contains("1 to train"));
}

TEST_CASE_METHOD(BadDay, "A signal cuts a validation short, and resuming makes up for it", "[bad_day]") {
  write("long.txt", read("text.txt") + std::string(30000, ' '));  // several batches to validate
  run_tacet_json(train("--data @long.txt --out @whole"));
  run_tacet_json(train("--data @long.txt --out @run --stop-after 1"));
  const Index last_step = GENERATE(5, 12);
  {
    const internal::RunFolder folder(*this / "run");
    Training training(internal::config_of_run(folder.path()), load_corpus(*this / "long.txt"), Device::cpu);
    training.restore(folder.path());
    const TrainingHooks hooks{
        .after_validation = [=](const Validation& found) { CHECK(found.step < last_step); },
        .interrupted = [&] { return training.model().steps_trained() == last_step; }};
    CHECK(training.run(&folder, {}, hooks).interrupted);
  }
  CHECK(load_run(*this / "run", {RunWeights::latest}).model->steps_trained() == last_step);
  run_tacet_json(words("train --resume --out @run"));
  CHECK((files("run") == files("whole")));
}

TEST_CASE("A second signal ends the process, and a request from compare does not", "[bad_day]") {
  const int second = GENERATE(SIGINT, SIGTERM, apps::request_to_stop);
  const pid_t child = fork();
  if (child == 0) {
    std::signal(second, SIG_DFL);
    const apps::Interruption interruption;
    std::raise(SIGINT);
    usleep(50'000);
    std::raise(second);
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK((WIFSIGNALED(status) ? WTERMSIG(status) : 0) == (second == apps::request_to_stop ? 0 : second));
}

TEST_CASE_METHOD(BadDay, "What changes a run's bits is said", "[bad_day]") {
  run_tacet_json(train("--out @run --stop-after 3"));
  CHECK_THAT(run_tacet(train("--out @run --resume --threads 2")).err,
             Contains("--threads 1, so its last bits"));
  const std::string task = "train --task decoy --steps 4 --out @task --threads ";
  run_tacet_json(words(task + "1 --stop-after 2"));
  CHECK_THAT(run_tacet(words(task + "2 --resume")).err, Contains("--threads 1, so its last bits"));
}

TEST_CASE_METHOD(BadDay, "A run finds a text whose name is not UTF-8", "[bad_day]") {
  write("caf\xE9.txt", read("text.txt"));
  write("th\xE9.txt", read("text.txt"));
  run_tacet_json(train("--data @caf\xE9.txt --data @th\xE9.txt --out @run --stop-after 3"));
  CHECK(run_tacet_json(words("train --resume --out @run"))["finished"] == true);
}

TEST_CASE_METHOD(BadDay, "Escape codes do not reach a terminal", "[bad_day]") {
  CHECK(apps::printable("é\t\n\r\x1b[2J\u009b\xE9") == "é\t\n\\x0d\\x1b[2J\\xc2\\x9b\\xe9");
  CHECK(run_tacet(train("--attention \x1b[2J")).refused("'\\x1b[2J'"));
  CHECK(run_tacet(train("--data @\x1b[2J")).refused("\\x1b[2J'"));

  run_tacet_json(train("--tokenizer byte --out @run"));
  const std::vector<std::string> sample = words("sample @run --device cpu --tokens 0 --prompt \x1b[2J");
  CHECK(run_tacet(sample).out == "\x1b[2J\n");  // a file gets the text as it is
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  REQUIRE(in_shell("", sample, fmt::format(">{}", ptsname(terminal))) == 0);
  std::string shown(7, ' ');
  CHECK(::read(terminal, shown.data(), shown.size()) == 7);
  CHECK(shown == "\\x1b[2J");
  close(terminal);
}

TEST_CASE_METHOD(BadDay, "Output that cannot be written is a failure, and a closed stream is none",
                 "[bad_day]") {
  for (const char* line : {"list --device cpu", "list --device cpu --json", "--help", "--version"}) {
    CHECK(in_shell("", words(line), ">/dev/full") == 1);
    CHECK_THAT(read("err"), Contains("cannot write to standard output"));
  }
  CHECK(in_shell("", compare("--attention sm --seeds 1 --device cpu"), ">&- <&-") == 0);
}

#ifndef __SANITIZE_ADDRESS__  // which reserves terabytes of addresses
TEST_CASE_METHOD(BadDay, "Under any cap on memory the program works, or says so at once", "[bad_day]") {
  const std::vector<std::string> line =
      train("--device cpu --width 1024 --layers 1 --batch 64 --steps 1 --threads 2");
  int status = 1;
  int refusals = 0;
  for (int megabytes = 100; status != 0 && megabytes < 20000; megabytes += 50) {
    status = in_shell(fmt::format("ulimit -v {}; OMP_NUM_THREADS=2", megabytes * 1024), line, ">/dev/null");
    INFO(megabytes << " MiB: " << read("err"));
    if (status == 0 || status == 127) continue;  // 127 is the system's loader, which cannot map a library
    REQUIRE(status == 2);
    CHECK_THAT(read("err"), Contains("out of memory"));
    ++refusals;
  }
  CHECK(status == 0);
  CHECK(refusals > 0);
}
#endif

}  // namespace
}  // namespace tacet::testing::bad_day
