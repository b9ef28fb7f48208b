#pragma once

#include "nn/train/trainer.h"

namespace tacet {

/// `next`: predict each following token. `masked`: an encoder fills in the tokens that an extra id replaced.
enum class Objective { next, masked };

/// `separate`: attention and its filters stay inside each document of a window.
enum class Documents { joined, separate };

/// All that decides a training, apart from its data. The defaults are the preset `tiny`.
struct Recipe {
  ModelConfig model;
  AdamWConfig optimiser{.last_rate = 1e-4};
  Objective objective = Objective::next;
  std::string tokenizer = "char";  // char, byte, word, or a folder with GPT-2's vocabulary
  Index batch = 12, accumulate = 1;
  bool fixed_windows = false;  // fixed windows, shuffled each epoch, instead of ones that start at random
  Index eval_every = 250;
  Index save_every = 0;  // 0: at each evaluation
  std::uint64_t seed = 0;
  DType dtype = DType::f32;  // of the activations
  Method method = Method::adamw;
  Documents documents = Documents::joined;

  /// Throws, with advice, if the numbers do not fit together.
  void check() const;
};

/// Throws, with advice, unless all of the model's variants can keep documents separate.
void require_separable(const ModelConfig& model);

}  // namespace tacet
