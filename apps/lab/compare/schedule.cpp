#include "apps/lab/compare/schedule.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <list>
#include <nlohmann/json.hpp>
#include <thread>

#include "apps/cli/definitions.h"
#include "apps/cli/interruption.h"
#include "apps/cli/progress.h"
#include "apps/lab/compare/estimate.h"
#include "engine/check.h"
#include "engine/context.h"
#include "engine/device.h"
#include "engine/io/files.h"
#include "kernels/cpu/system.h"

namespace tacet::apps {
namespace {

struct TrialJob {
  const PlannedRow* row;
  const PlannedTrial* trial;
  double seconds = 0;  // expected
};

struct RunningJob {
  TrialJob job;
  Child child;
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();

  RunningJob(const TrialJob& job, const Words& words) : job(job), child(words) {}
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  }
};

bool is_older_than_program(const std::string& path) {
  return std::filesystem::last_write_time(path) < std::filesystem::last_write_time(kernels::own_program());
}

/// By the run in the trial's folder. Empty if none can be read there.
std::string inputs_in_folder(const PlannedTrial& trial) {
  try {
    return inputs_of(internal::config_of_run(trial.folder));
  } catch (const Error&) {
    return "";
  }
}

/// The hash of the start weights comes last, and the first release did not keep it.
bool had_other_inputs(const PlannedTrial& trial, const std::string& found) {
  return !trial.inputs.starts_with(found);
}

class Scheduler {
 public:
  Scheduler(const Comparison& comparison, const std::vector<PlannedRow>& rows, const Context& context)
      : comparison_(comparison), context_(context) {
    // Seed by seed, so that a comparison that is cut short still has every variant.
    Index number = 0;
    for (Index seed = 0; seed < comparison.seeds; ++seed) {
      for (const PlannedRow& row : rows) {
        if (comparison.shard.has(number++) && row.is_trained_here) admit({&row, &row.trials[seed]});
      }
    }
    // Every trial gets the same threads, so that step times compare. Trials that shared a GPU would not.
    const Index cores = threads(), trials = skipped_ + static_cast<Index>(jobs_.size());
    slots_ = context.device == Device::cpu ? std::clamp<Index>(trials, 1, cores) : 1;
    threads_each_ = cores / slots_;
    estimate();
    slots_ = comparison.jobs.value_or(slots_);
  }

  std::string run() {
    claim_report_folder(comparison_.out);
    announce();
    const Interruption interruption;
    Progress progress("all runs", 100);
    std::size_t next = 0;
    while (!running_.empty() || next < jobs_.size()) {
      while (next < jobs_.size() && std::ssize(running_) < slots_) start(jobs_[next++]);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
      if (Interruption::requested()) return stop();
      running_.remove_if([&](RunningJob& running) {
        if (!running.child.has_ended()) return false;
        progress.clear();
        record(running);
        return true;
      });
      if (inputs_changed_) next = jobs_.size();  // those still to start would read the wrong files too
      show(progress);
    }
    if (inputs_changed_)
      return "the text or the --from run changed during the comparison, and the runs that read the new one "
             "were discarded; put it back to go on, or run the command again to start over with it";
    return failures_.empty()
               ? ""
               : fmt::format("{} of {} runs failed, the first with: {}; the same command tries them again",
                             failures_.size(), jobs_.size(), failures_[0]);
  }

 private:
  void admit(const TrialJob& job) {
    if (comparison_.force || read_outcome(*job.trial).is_null()) return jobs_.push_back(job);
    ++skipped_;
    stale_ = stale_ || is_older_than_program(job.trial->outcome_file());
  }

  void estimate() {
    const int cores = threads();
    set_threads(static_cast<int>(threads_each_));
    std::map<const PlannedRow*, TrialCost> costs;
    double bytes = 1;
    for (TrialJob& job : jobs_) {
      if (!costs.contains(job.row)) costs[job.row] = estimate_trial(*job.row, context_);
      expected_ += job.seconds = costs[job.row].seconds;
      bytes = std::max(bytes, costs[job.row].bytes);
    }
    set_threads(cores);
    internal::allocator(context_.device).release_cache();  // the trials need that memory
    // The allocator's cache, the best weights and this process come on top of a trial's peak.
    const double fitting = static_cast<double>(memory_use(context_.device).total) / (2 * bytes);
    slots_ = static_cast<Index>(std::clamp(fitting, 1.0, static_cast<double>(slots_)));
  }

  void announce() const {
    const std::string skipping = skipped_ > 0 ? fmt::format(" (skipping {} already finished)", skipped_) : "";
    std::vector<double> ends(slots_);
    for (const TrialJob& job : jobs_) *std::min_element(ends.begin(), ends.end()) += job.seconds;
    note(jobs_.empty()
             ? "nothing to train" + skipping
             : fmt::format("runs: {} to train{}, {} at a time: estimated time about {}", jobs_.size(),
                           skipping, std::min<Index>(slots_, std::ssize(jobs_)),
                           format_duration(std::max(1.0, *std::max_element(ends.begin(), ends.end())))));
    if (stale_)
      warn(
          "the program was rebuilt after some of those finished; if you changed a variant's code, add "
          "--force");
  }

  void start(const TrialJob& job) {
    Words words = flag_words(job.row->train);
    words.insert(words.begin(), "train");
    // A task takes seconds, so it starts over.
    const bool afresh = comparison_.force || job.row->train.task ||
                        had_other_inputs(*job.trial, inputs_in_folder(*job.trial));
    words.insert(words.end(),
                 {"--attention", job.row->attention, "--seed", std::to_string(job.trial->seed), "--device",
                  to_string(context_.device), "--threads", std::to_string(threads_each_), "--out",
                  job.trial->folder, afresh ? "--force" : "--resume"});
    for (const std::string& word : definition_words(job.row->attention)) words.push_back(word);
    std::filesystem::remove(job.trial->outcome_file());
    running_.emplace_back(job, words);
  }

  void record(RunningJob& running) {
    const TrialJob& job = running.job;
    const std::string name = fmt::format("{}, seed {}", job.row->label, job.trial->seed);
    Json outcome;
    std::string ending = "done in " + format_duration(running.seconds());
    try {
      const Json metrics = running.child.result();
      outcome = {{"metrics", metrics},
                 {"warnings", running.child.warnings()},
                 {"hardware", fmt::format("{} ({} for each run)", describe(context_.device), threads_each_)}};
    } catch (const std::exception& failure) {
      ending = failure.what();
      if (ending.starts_with("training diverged")) outcome = {{"diverged", ending}};
    }
    const std::string inputs = inputs_in_folder(*job.trial);
    if (had_other_inputs(*job.trial, inputs)) {
      ending =
          "it read another text, or another --from run, than the comparison began with, so it does not count";
      outcome = nullptr;
      inputs_changed_ = true;
    }
    if (outcome.is_null()) {
      failures_.push_back(ending);
    } else {
      outcome["inputs"] = inputs;
      write_outcome(*job.trial, outcome);
    }
    done_ += job.seconds;
    note(fmt::format("[{}/{}] {}: {}", ++ended_, jobs_.size(), name, ending));
  }

  void show(Progress& progress) {
    double done = done_;
    for (const RunningJob& running : running_) done += std::min(running.seconds(), 0.9 * running.job.seconds);
    const auto percent = static_cast<Index>(100 * done / expected_);
    if (percent != std::exchange(percent_, percent)) progress.update(percent);
  }

  std::string stop() {
    for (const RunningJob& running : running_) running.child.ask_to_stop();
    running_.clear();
    return fmt::format("interrupted after {} of {} runs; the same command continues from here", ended_,
                       jobs_.size());
  }

  const Comparison& comparison_;
  const Context& context_;
  std::vector<TrialJob> jobs_;
  std::list<RunningJob> running_;
  Words failures_;
  Index slots_ = 1, threads_each_ = 1, skipped_ = 0, ended_ = 0, percent_ = 0;
  double expected_ = 0, done_ = 0;  // in expected seconds
  bool stale_ = false, inputs_changed_ = false;
};

}  // namespace

std::string train_trials(const Comparison& comparison, const std::vector<PlannedRow>& rows,
                         const Context& context) {
  return Scheduler(comparison, rows, context).run();
}

void write_outcome(const PlannedTrial& trial, const Json& outcome) {
  internal::write_file(trial.outcome_file(),
                       outcome.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

Json read_outcome(const PlannedTrial& trial) {
  if (!internal::path_exists(trial.outcome_file())) return {};
  const Json outcome = Json::parse(internal::read_file(trial.outcome_file()), nullptr, false);
  const bool finished =
      outcome.contains("metrics") && outcome.contains("warnings") && outcome.contains("hardware");
  const bool has_proof = outcome.contains("inputs") && outcome["inputs"].is_string();
  if (had_other_inputs(trial, has_proof ? outcome["inputs"].get<std::string>() : inputs_in_folder(trial)))
    return {};
  return finished || outcome.contains("diverged") ? outcome : Json();
}

}  // namespace tacet::apps
