#include "apps/lab/compare/schedule.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <list>
#include <nlohmann/json.hpp>
#include <thread>

#include "apps/cli/interruption.h"
#include "apps/cli/progress.h"
#include "apps/lab/compare/builds.h"
#include "apps/lab/compare/estimate.h"
#include "apps/lab/compare/outcome.h"
#include "engine/check.h"
#include "engine/context.h"
#include "engine/device.h"

namespace tacet::apps {
namespace {

struct RunningJob {
  TrialJob job;
  Child child;
  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();

  RunningJob(const TrialJob& job, const Words& words) : job(job), child(words) {}
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  }
};

/// This shard's, seed by seed, so that a comparison that is cut short still has every variant.
std::vector<TrialJob> own_trials(const Comparison& comparison, const std::vector<PlannedRow>& rows) {
  std::vector<TrialJob> jobs;
  Index number = 0;
  for (Index seed = 0; seed < comparison.seeds; ++seed) {
    for (const PlannedRow& row : rows) {
      if (comparison.shard.has(number++) && row.is_trained_here) jobs.push_back({&row, &row.trials[seed]});
    }
  }
  return jobs;
}

class Scheduler {
 public:
  Scheduler(const Comparison& comparison, const std::vector<TrialJob>& all, const Context& context)
      : comparison_(comparison), context_(context) {
    for (const TrialJob& job : all) {
      if (comparison.force || read_outcome(*job.trial).is_null()) jobs_.push_back(job);
    }
    skipped_ = std::ssize(all) - std::ssize(jobs_);
    // Every trial gets the same threads, so that step times compare. Trials that shared a GPU would not.
    const Index cores = threads(), trials = std::ssize(all);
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
    if (!jobs_.empty() && !jobs_[0].row->splits.empty()) note("splits:\n" + jobs_[0].row->splits);
    const std::string skipping = skipped_ > 0 ? fmt::format(" (skipping {} already finished)", skipped_) : "";
    std::vector<double> ends(slots_);
    for (const TrialJob& job : jobs_) *std::min_element(ends.begin(), ends.end()) += job.seconds;
    note(jobs_.empty()
             ? "nothing to train" + skipping
             : fmt::format("runs: {} to train{}, {} at a time: estimated time about {}", jobs_.size(),
                           skipping, std::min<Index>(slots_, std::ssize(jobs_)),
                           format_duration(std::max(1.0, *std::max_element(ends.begin(), ends.end())))));
  }

  void start(const TrialJob& job) {
    // A task takes seconds, so it starts over.
    const bool afresh = comparison_.force || job.row->train.task || holds_other_run(*job.trial);
    std::filesystem::remove(job.trial->outcome_file());
    mark_as_of_this_build(*job.trial);
    running_.emplace_back(job, job.train_words(context_.device, threads_each_, job.trial->folder,
                                               afresh ? "--force" : "--resume"));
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
    if (holds_other_run(*job.trial)) {
      ending =
          "it read another text, or another --from run, than the comparison began with, so it does not count";
      outcome = nullptr;
      inputs_changed_ = true;
    }
    if (outcome.is_null()) {
      failures_.push_back(ending);
    } else {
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
  bool inputs_changed_ = false;
};

}  // namespace

std::string train_trials(const Comparison& comparison, const std::vector<PlannedRow>& rows,
                         const Context& context) {
  const std::vector<TrialJob> jobs = own_trials(comparison, rows);
  if (!check_other_builds(comparison, jobs, context))
    return "interrupted while checking another build's runs; the same command continues from here";
  return Scheduler(comparison, jobs, context).run();
}

}  // namespace tacet::apps
