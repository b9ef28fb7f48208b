#include "apps/lab/tasks/task_run.h"

#include <filesystem>
#include <utility>

#include "apps/cli/train_plan.h"
#include "engine/check.h"
#include "engine/device.h"
#include "engine/distributed/ranks.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "nn/runs/checkpoint.h"

namespace tacet::apps {
namespace {

using internal::path_exists;
using internal::run_file;
namespace run_files = internal::run_files;

/// All that decides the weights.
std::string flags_of(const TaskRequest& request) {
  std::string flags =
      fmt::format("--task {} --attention {} --seed {} --steps {} --batch {} --lr {}", request.task,
                  request.attention, request.seed, *request.steps, *request.batch, *request.rate);
  flags += formulas_of_task(request.attention);
  if (request.recipe) return flags + request.recipe_flags;
  if (request.layers) flags += fmt::format(" --layers {}", *request.layers);
  if (request.options.outliers > 0) flags += fmt::format(" --outliers {}", *request.options.outliers);
  return request.options.irregular ? flags + " --irregular" : flags;
}

/// A language model's run is never replaced by a task's.
void require_room_for_task(const TaskRequest& request) {
  const auto holds = [&](const char* name) { return path_exists(run_file(request.out, name)); };
  require(!holds(run_files::config), "{} holds a language model; choose another --out", request.out);
  require(!holds(run_files::latest) || !internal::task_in(request.out).empty(),
          "{} holds another program's model.safetensors; choose another --out", request.out);
  require(
      request.overwrite || !holds(run_files::latest),
      "{} already holds a run; continue it with --resume, replace it with --force, or choose another --out",
      request.out);
  for (const char* name : {run_files::task_result, run_files::metrics, run_files::resume, run_files::diverged,
                           "trajectory.svg", "trajectory.csv"}) {
    require(request.overwrite || !holds(name),
            "{} already holds a run's {}; choose another --out, or add --force", request.out, name);
  }
}

}  // namespace

Index format_of_task(const TaskRequest& request) {
  if (!request.resume || internal::task_in(request.out).empty()) return internal::run_format_version;
  const Metadata metadata = load_metadata(run_file(request.out, run_files::latest));
  return metadata.contains("format_version") ? std::atoll(metadata.at("format_version").c_str()) : 2;
}

internal::LoopState TaskRun::start() {
  if (request_.out.empty()) return {};
  if (this_rank() == 0) folder_.emplace(request_.out);
  wait_for_ranks();
  // A run that was killed before its first save left nothing, and the same command must then start it.
  if (request_.resume && !internal::task_in(request_.out).empty()) {
    is_new_ = false;
    return restore();
  }
  require_room_for_task(request_);
  return {};
}

internal::LoopState TaskRun::restore() const {
  const std::string began = internal::task_in(request_.out);
  require(began == flags_of(request_), "'{}' was started with {}; give the same, or choose another --out",
          request_.out, began);
  const std::string path = run_file(request_.out, run_files::latest);
  const char* advice = "train it anew with --force";
  const std::vector<std::string> missing = parameters_.load(load_tensors(path));
  require(missing.empty(), "'{}' is damaged: it lacks {}; {}", path, listed(missing), advice);
  Metadata metadata = load_metadata(path);
  const Device first_device = metadata["device"] == "cuda" ? Device::cuda : Device::cpu;
  warn_of_other_hardware(first_device, std::atoll(metadata["threads"].c_str()), request_.device);
  const Index weights_step = std::atoll(metadata["steps"].c_str());
  return internal::restore_progress(request_.out, optimiser_, *request_.steps, weights_step, advice);
}

void TaskRun::save(const internal::LoopState& state) {
  if (!folder_) return;
  // The result of a run that this one replaces would describe other weights.
  if (std::exchange(is_new_, false)) std::filesystem::remove(request_.out + "/" + run_files::task_result);
  const Metadata metadata{{"task", flags_of(request_)},
                          {"format_version", std::to_string(format_of_task(request_))},
                          {"steps", std::to_string(state.step)},
                          {"device", to_string(request_.device)},
                          {"threads", std::to_string(threads())}};
  folder_->update([&](const std::string& draft) {
    save_tensors(draft + "/" + run_files::latest, parameters_.tensors(), metadata);
    internal::save_progress(draft, state, optimiser_);
  });
}

}  // namespace tacet::apps
