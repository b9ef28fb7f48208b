#include "apps/lab/compare/outcome.h"

#include "apps/lab/compare/builds.h"
#include "apps/report/json_files.h"
#include "nn/train/loop.h"

namespace tacet::apps {

Json read_outcome(const PlannedTrial& trial) {
  return is_of_this_build(trial) ? stored_outcome(trial) : Json();
}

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

}  // namespace tacet::apps
