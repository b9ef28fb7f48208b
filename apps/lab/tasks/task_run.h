// A task's folder: its weights, its learning curve, and what resuming needs.
#pragma once

#include "apps/lab/tasks/task.h"
#include "nn/layers/parameters.h"
#include "nn/runs/run_folder.h"
#include "nn/train/loop.h"

namespace tacet::apps {

/// That of the run which the request resumes, or else the newest.
Index format_of_task(const TaskRequest& request);

/// It does nothing for a request without a folder, and only rank 0 writes.
class TaskRun {
 public:
  /// All must outlive it.
  TaskRun(const TaskRequest& request, const Parameters& parameters, const Optimiser& optimiser)
      : request_(request), parameters_(parameters), optimiser_(optimiser) {}

  /// Claims the folder, and if the request resumes, puts its last save back. Throws if the folder is
  /// another's.
  internal::LoopState start();
  void save(const internal::LoopState& state);

 private:
  internal::LoopState restore() const;

  const TaskRequest& request_;
  const Parameters& parameters_;
  const Optimiser& optimiser_;
  std::optional<internal::RunFolder> folder_;
  bool is_new_ = true;  // until its first save
};

}  // namespace tacet::apps
