#include "apps/lab/compare/outcome.h"

#include <nlohmann/json.hpp>

#include "apps/lab/compare/builds.h"
#include "engine/error.h"
#include "engine/io/files.h"

namespace tacet::apps {

Json read_outcome(const PlannedTrial& trial) {
  return is_of_this_build(trial) ? stored_outcome(trial) : Json();
}

Json stored_outcome(const PlannedTrial& trial) {
  if (!internal::path_exists(trial.outcome_file()) || holds_other_run(trial)) return {};
  const Json outcome = Json::parse(internal::read_file(trial.outcome_file()), nullptr, false);
  const bool finished =
      outcome.contains("metrics") && outcome.contains("warnings") && outcome.contains("hardware");
  return finished || outcome.contains("diverged") ? outcome : Json();
}

void write_outcome(const PlannedTrial& trial, const Json& outcome) {
  internal::write_file(trial.outcome_file(),
                       outcome.dump(2, ' ', false, Json::error_handler_t::replace) + '\n');
}

bool holds_other_run(const PlannedTrial& trial) {
  try {
    return inputs_of(internal::config_of_run(trial.folder)) != trial.inputs;
  } catch (const Error&) {
    return false;  // no language model's run can be read there
  }
}

}  // namespace tacet::apps
