// Refusing what cannot fit, before anything is allocated for it. The estimates count only the large buffers,
// so they err on the low side: nothing is refused that would have run.
#pragma once

#include "nn/models/transformer.h"
#include "nn/train/recipe.h"

namespace tacet {

/// For the weights, and a forward pass over that many tokens at once. The model need not be initialised.
void require_memory_to_run(const Transformer& model, Index tokens, Device device);

/// For one of `ranks` processes that share each batch.
void require_memory_to_train(const Transformer& model, const Recipe& recipe, Index ranks, Device device);

}  // namespace tacet
