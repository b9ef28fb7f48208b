// Compiles a rule's kernels, and loads them onto the card.
#pragma once

#include "kernels/backend.h"

namespace tacet::kernels::cuda {

/// `source` comes from `source_of_rule`. The card has that compute capability, and gives a block at most
/// `shared_bytes`. The kernels stay loaded for the life of the process.
CompiledRule load_rule(const RuleRequest& request, const std::string& source, int capability,
                       std::size_t shared_bytes);

}  // namespace tacet::kernels::cuda
