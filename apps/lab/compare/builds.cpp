#include "apps/lab/compare/builds.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <deque>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <thread>

#include "apps/cli/interruption.h"
#include "apps/cli/progress.h"
#include "apps/lab/compare/outcome.h"
#include "engine/check.h"
#include "engine/device.h"
#include "engine/io/files.h"
#include "kernels/cpu/system.h"
#include "nn/runs/run_folder.h"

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

/// A command, and the numbers that it must give again.
struct Repeat {
  Words command;
  Json expected;
  Index threads;
};

/// A task is short, so it is trained again to the end.
std::vector<Repeat> repeats_of_task(const TrialJob& job, const Json& outcome, Device device) {
  const std::string hardware = outcome.at("hardware");  // it ends as "(2 for each run)"
  const Index threads = std::stol(hardware.substr(hardware.rfind('(') + 1));
  Json expected = outcome.at("metrics");
  for (const char* cost : {"seconds", "ms_per_step", "peak_mib"}) expected.erase(cost);
  return {{job.train_words(device, threads, repeat_folder(*job.trial), "--force"), expected, threads}};
}

/// Training up to the first validation shows a change in either pass. Evaluating the last weights shows one
/// that only a trained model meets.
std::vector<Repeat> repeats_of_text(const TrialJob& job, const Json& metrics, Device device) {
  const std::string& folder = job.trial->folder;
  const Index threads = internal::config_of_run(folder).threads;
  std::vector<Repeat> repeats;
  for (const std::string& line :
       split(internal::read_file(internal::run_file(folder, internal::run_files::metrics)), '\n')) {
    const Json point = Json::parse(line);
    if (point.at("step") == 0) continue;
    Words command = job.train_words(device, threads, repeat_folder(*job.trial), "--force");
    command.insert(command.end(), {"--stop-after", point["step"].dump()});
    repeats.push_back({command, {{"valid_loss", point.at("valid_loss")}}, threads});
    break;
  }
  if (metrics.is_null()) return repeats;
  repeats.push_back({{"eval", folder, "--weights", "latest", "--device", to_string(device), "--threads",
                      std::to_string(threads)},
                     {{"loss", metrics.at("valid_loss")}},
                     threads});
  return repeats;
}

/// Empty if there is nothing to go by: the trial diverged, had not come far enough, or has lost its files.
std::vector<Repeat> repeats_of(const TrialJob& job, Device device) {
  const Json outcome = stored_outcome(*job.trial);
  const Json metrics = outcome.contains("metrics") ? outcome["metrics"] : Json();
  if (outcome.contains("diverged") || (job.row->train.task && metrics.is_null())) return {};
  try {
    return job.row->train.task ? repeats_of_task(job, outcome, device)
                               : repeats_of_text(job, metrics, device);
  } catch (const std::exception&) {
    return {};
  }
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

/// The trials of one row that one build trained. The first is repeated, and stands for them all.
struct SameBuild {
  std::vector<TrialJob> jobs;
  std::vector<Repeat> repeats;
  std::optional<Child> child;  // runs the last of the repeats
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

enum class Finding { reproduced, differs, unchecked };

void conclude(const Comparison& comparison, const SameBuild& group, Finding finding) {
  std::filesystem::remove_all(repeat_folder(*group.jobs[0].trial));
  Words seeds;
  for (const TrialJob& job : group.jobs) {
    seeds.push_back(std::to_string(job.trial->seed));
    if (finding == Finding::reproduced) {
      mark_as_of_this_build(*job.trial);
    } else {
      supersede(comparison, *job.trial);
    }
  }
  constexpr std::array endings{"reproduced by this one", "not reproduced; moved to superseded/",
                               "not checked; moved to superseded/"};
  note(fmt::format("{}, seed {}: from another build, and {}", group.jobs[0].row->label, listed(seeds),
                   endings.at(static_cast<std::size_t>(finding))));
}

/// Starts the group's next repeat, or takes its result. Returns true once the group is concluded.
bool advance(const Comparison& comparison, SameBuild& group) {
  if (!group.child) group.child.emplace(group.repeats.back().command);
  if (!group.child->has_ended()) return false;
  const bool agrees = gives_again(*group.child, group.repeats.back().expected);
  group.child.reset();
  group.repeats.pop_back();
  if (agrees && !group.repeats.empty()) return false;
  conclude(comparison, group, agrees ? Finding::reproduced : Finding::differs);
  return true;
}

}  // namespace

bool is_of_this_build(const PlannedTrial& trial) {
  return std::ranges::count(builds_of(trial), this_build()) > 0;
}

void mark_as_of_this_build(const PlannedTrial& trial) {
  if (is_of_this_build(trial)) return;
  Words builds = builds_of(trial);
  builds.push_back(this_build());
  internal::make_folder(trial.folder);
  internal::write_file(builds_file(trial), listed(builds, "\n") + '\n');
}

bool check_other_builds(const Comparison& comparison, const std::vector<TrialJob>& jobs,
                        const Context& context) {
  std::deque<SameBuild> groups = groups_of(jobs);
  std::deque<SameBuild*> waiting;
  Index most_threads = 1;
  for (SameBuild& group : groups) {
    if (!comparison.force) group.repeats = repeats_of(group.jobs[0], context.device);
    if (group.repeats.empty()) {
      conclude(comparison, group, Finding::unchecked);
    } else {
      waiting.push_back(&group);
      most_threads = std::max(most_threads, group.repeats[0].threads);
    }
  }
  if (!waiting.empty())
    note(fmt::format("checking whether this build reproduces {} earlier runs", waiting.size()));

  const Index fitting = context.device == Device::cpu ? std::max<Index>(threads() / most_threads, 1) : 1;
  const Interruption interruption;
  std::vector<SameBuild*> running;
  while (!running.empty() || !waiting.empty()) {
    for (; !waiting.empty() && std::ssize(running) < comparison.jobs.value_or(fitting); waiting.pop_front())
      running.push_back(waiting.front());
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (Interruption::requested()) return false;
    std::erase_if(running, [&](SameBuild* group) { return advance(comparison, *group); });
  }
  return true;
}

}  // namespace tacet::apps
