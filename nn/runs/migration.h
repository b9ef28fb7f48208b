// Internal: what runs of formats 1 and 2 meant where they did not say.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "nn/data/corpus.h"
#include "nn/models/model_config.h"

namespace tacet::internal {

/// A setting that such a run lacks has this value there.
const nlohmann::ordered_json& implied_settings();

/// Unless their `origin.reader` was 2, they took every file for text. It is null if absent.
DataFormat format_of_reader(const nlohmann::ordered_json* reader);

/// Those formats gave no positions to a formula that reads the order of the tokens. This says so in the
/// config.
ModelConfig with_inferred_positions(ModelConfig model);

}  // namespace tacet::internal
