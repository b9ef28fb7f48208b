// Internal: what runs of formats 1 and 2 meant where they did not say.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "nn/models/model_config.h"

namespace tacet::internal {

/// A setting that such a run lacks has this value there.
const nlohmann::ordered_json& implied_settings();

/// Those formats gave no positions to a formula that reads the order of the tokens. This says so in the
/// config.
ModelConfig with_inferred_positions(ModelConfig model);

}  // namespace tacet::internal
