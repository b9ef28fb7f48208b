// Internal: reading the runs of earlier formats.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "nn/models/model_config.h"

namespace tacet::internal {

/// Rewrites the settings of a config.json as today's format has them.
void upgrade_settings(nlohmann::ordered_json& config, Index format);

/// Formats 1 and 2 gave no positions to a formula that reads the order of the tokens. This says so in the
/// model's config.
ModelConfig upgraded_model(ModelConfig model, Index format);

/// Before format 4 a task had no config.json. The metadata of its weights held the flags that began it.
struct FormerTask {
  std::map<std::string, std::string> flags;  // such as "--steps" and "100"; a switch has an empty value
  Formulas formulas;
  Index format;
  Device device;
  Index threads;  // 0 if it does not say
};

/// Empty unless the folder holds such a task.
std::optional<FormerTask> former_task_in(const std::string& folder);

}  // namespace tacet::internal
