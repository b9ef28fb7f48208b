#include "apps/lab/compare/outcome.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>

#include "apps/lab/compare/child.h"
#include "apps/lab/compare/trials.h"
#include "apps/report/json_files.h"
#include "engine/device.h"
#include "kernels/cpu/system.h"
#include "nn/runs/run_folder.h"
#include "nn/train/loop.h"

namespace tacet::apps {
namespace {

/// A hash of the program's file.
const std::string& this_build() {
  static const std::string hash = fmt::format(
      "{:016x}", std::hash<std::string>()(internal::read_file(kernels::own_program(), UINT64_MAX)));
  return hash;
}

std::string builds_file(const PlannedTrial& trial) { return trial.folder + "/builds.txt"; }
std::string repeat_folder(const PlannedTrial& trial) { return trial.folder + "/repeat"; }

/// The build that trained the trial, and then those that reproduced it. Empty if the trial does not say.
Words builds_of(const PlannedTrial& trial) {
  if (!internal::path_exists(builds_file(trial))) return {};
  Words builds = split(internal::read_file(builds_file(trial)), '\n');
  std::erase(builds, "");
  return builds;
}

/// Whichever build made it. Null if it is missing or damaged.
Json stored_outcome(const PlannedTrial& trial) {
  if (!internal::path_exists(trial.outcome_file())) return {};
  Json outcome = Json::parse(internal::read_file(trial.outcome_file()), nullptr, false);
  if (outcome.contains("diverged")) return outcome;
  if (!outcome.contains("metrics") || !outcome.contains("warnings") || !outcome.contains("hardware"))
    return {};
  // The training loop judges only the training loss, and in earlier releases not even that.
  if (internal::has_run_away(outcome["metrics"].value("valid_loss", 0.0)))
    return {{"diverged", "the loss ran away"}};
  return outcome;
}

bool is_of_this_build(const PlannedTrial& trial) {
  return std::ranges::count(builds_of(trial), this_build()) > 0;
}

/// A command, and the numbers that it must give again.
struct Repeat {
  Words command;
  Json expected;
};

/// Empty if there is nothing to go by: the trial diverged, had not come far enough, or has lost its files.
std::vector<Repeat> repeats_of(const TrialJob& job, Device device, Index threads) {
  const std::string& folder = job.trial->folder;
  Json outcome = stored_outcome(*job.trial);
  if (outcome.contains("diverged")) return {};
  Json& metrics = outcome["metrics"];  // null if it has not finished
  Words train = job.train_words(device, threads, repeat_folder(*job.trial), "--force");

  // A task is short, so it is trained again to the end.
  if (job.row->config.is_task()) {
    if (!metrics.is_object()) return {};
    metrics.erase("seconds");
    for (const Metric& cost : cost_metrics()) metrics.erase(cost.name);
    return {{train, metrics}};
  }

  // Training up to the first validation shows a change in either pass. Evaluating the last weights shows one
  // that only a trained model meets.
  std::vector<Json> validations = read_steps(internal::run_file(folder, internal::run_files::metrics));
  if (validations.empty() || !validations[0]["valid_loss"].is_number()) return {};
  train.insert(train.end(), {"--stop-after", validations[0]["step"].dump()});
  std::vector<Repeat> repeats{{train, {{"valid_loss", validations[0]["valid_loss"]}}}};
  const Words eval{"eval",      folder,
                   "--weights", "latest",
                   "--device",  to_string(device),
                   "--threads", std::to_string(threads)};
  if (metrics.is_object()) repeats.push_back({eval, {{"loss", metrics["valid_loss"]}}});
  return repeats;
}

bool gives_again(Child& child, const Json& expected) {
  // Early in training, a real change to attention can move the loss by only a few parts in 10⁸.
  constexpr double rounding = 1e-9;
  try {
    const Json found = child.result();
    for (const auto& item : expected.items()) {
      if (!item.value().is_number_float()) continue;
      const double before = item.value();
      const double now = found.at(item.key());
      if (std::abs(now - before) > rounding * std::abs(before)) return false;
    }
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

/// The trials of one row that one build trained. Only the first is repeated, and its result counts for them
/// all.
struct SameBuild {
  std::vector<TrialJob> jobs;
  std::size_t repeats_left = 0;
  bool agrees = true;  // in the repeats so far
};

std::deque<SameBuild> groups_of(const std::vector<TrialJob>& jobs) {
  std::deque<SameBuild> groups;
  std::map<std::pair<const PlannedRow*, std::string>, SameBuild*> known;
  for (const TrialJob& job : jobs) {
    if (!internal::path_exists(job.trial->folder) || is_of_this_build(*job.trial)) continue;
    const Words builds = builds_of(*job.trial);
    const bool stands_alone = builds.empty() || !stored_outcome(*job.trial).contains("metrics");
    SameBuild*& group = known[{job.row, stands_alone ? job.trial->folder : builds[0]}];
    if (group == nullptr) group = &groups.emplace_back();
    group->jobs.push_back(job);
  }
  return groups;
}

void supersede(const Comparison& comparison, const PlannedTrial& trial) {
  const std::string folder = comparison.out + "/superseded";
  const std::string name = folder + "/" + std::filesystem::path(trial.folder).filename().string();
  internal::make_folder(folder);
  int copy = 1;
  while (internal::path_exists(fmt::format("{}-{}", name, copy))) ++copy;
  const internal::RunFolder locked(trial.folder);  // another process may be training it
  std::filesystem::rename(trial.folder, fmt::format("{}-{}", name, copy));
}

enum class BuildCheck { reproduced, differs, unchecked };

void conclude(const Comparison& comparison, const SameBuild& group, BuildCheck check) {
  std::filesystem::remove_all(repeat_folder(*group.jobs[0].trial));
  Words seeds;
  for (const TrialJob& job : group.jobs) {
    seeds.push_back(std::to_string(job.trial->seed));
    if (check == BuildCheck::reproduced) {
      mark_as_of_this_build(*job.trial);
    } else {
      supersede(comparison, *job.trial);
    }
  }
  constexpr std::array endings{"reproduced by this one", "not reproduced; moved to superseded/",
                               "not checked; moved to superseded/"};
  note(fmt::format("{}, seed {}: from another build, and {}", group.jobs[0].row->label, listed(seeds),
                   endings.at(static_cast<std::size_t>(check))));
}

}  // namespace

Json read_outcome(const PlannedTrial& trial) {
  return is_of_this_build(trial) ? stored_outcome(trial) : Json();
}

void mark_as_of_this_build(const PlannedTrial& trial) {
  if (is_of_this_build(trial)) return;
  Words builds = builds_of(trial);
  builds.push_back(this_build());
  internal::make_folder(trial.folder);
  internal::write_file(builds_file(trial), listed(builds, "\n") + '\n');
}

bool check_other_builds(const Comparison& comparison, const std::vector<TrialJob>& jobs, Index usual_threads,
                        const Context& context) {
  std::deque<SameBuild> groups = groups_of(jobs);
  std::deque<Errand> waiting;
  std::vector<TrialJob> repeated;
  Index most_threads = 1;
  for (SameBuild& group : groups) {
    const TrialJob& job = group.jobs[0];
    const Index its_threads = job.trial->stored_threads > 0 ? job.trial->stored_threads : usual_threads;
    most_threads = std::max(most_threads, its_threads);
    const std::vector<Repeat> repeats =
        comparison.force ? std::vector<Repeat>() : repeats_of(job, context.device, its_threads);
    group.repeats_left = repeats.size();
    if (repeats.empty()) conclude(comparison, group, BuildCheck::unchecked);
    for (const Repeat& repeat : repeats) {
      const auto end = [&comparison, &group, repeat](Child& child, double) {
        group.agrees = group.agrees && gives_again(child, repeat.expected);
        if (--group.repeats_left == 0)
          conclude(comparison, group, group.agrees ? BuildCheck::reproduced : BuildCheck::differs);
      };
      waiting.push_back({1, [repeat] { return repeat.command; }, end});
      repeated.push_back(job);
    }
  }
  if (waiting.empty()) return true;
  note("checking whether this build reproduces the earlier runs");
  return run_side_by_side(
      waiting, estimate_jobs(repeated, std::min<Index>(most_threads, threads()), comparison, context));
}

}  // namespace tacet::apps
