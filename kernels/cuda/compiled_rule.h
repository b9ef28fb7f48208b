// Loads a formula's rule onto the card.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels::cuda {

/// `source` comes from `source_of_rule`. The kernels stay loaded for the life of the process.
CompiledRule load_rule(const std::string& source);

}  // namespace tacet::kernels::cuda
