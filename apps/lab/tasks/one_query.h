// The model and the test that `recall`, `decoy` and `abstain` share: one head, and one query a sequence.
#pragma once

#include <array>

#include "apps/lab/tasks/fit.h"
#include "apps/lab/tasks/generators.h"
#include "nn/layers/learned_attention.h"

namespace tacet::apps {

/// Throws, with the reason, if the variant cannot work with a query that is no token of the sequence.
void require_fits_one_query(const RunConfig& config);

/// `accuracy`, `dead_rows` and `tau`, and then `more`.
Metrics one_query_metrics(const Metrics& more);

/// How far a planted decoy lies from the key, and the name of the accuracy that is measured with it.
inline constexpr std::array decoy_noises{0.05, 0.2, 0.5, 1.0};
std::string decoy_metric(double noise);

/// 0 for a variant without one.
double learned_tau(const LearnedAttention& attention);

/// `tokens`, [count, length]; and `asked`, `answers` and any `defaults`, [count]. All are on the CPU.
NamedTensors as_tensors(const Puzzles& puzzles);

/// A model's answers to some puzzles.
struct Guess {
  Tensor logits;  // [count, classes]
  Tensor mass;    // [count]: each query's weights, summed; only when testing
};

class QueryHead {
 public:
  QueryHead(Parameters& parameters, const Recipe& recipe);

  /// The head's output, [count, width], in place of the logits. Projecting every token would be nearly all of
  /// a step's work, so the small table of `embeddings` is projected instead, and the tokens look themselves
  /// up in the result. `values` has a row for each row of that table. A step past training's end is a test.
  Guess operator()(const StepInputs& puzzles, const Tensor& embeddings, const Tensor& values) const;

  double tau() const { return learned_tau(attention_); }

 private:
  Index steps_;
  nn::Linear query_, key_;
  LearnedAttention attention_;
};

struct TestScore {
  double accuracy = 0, mass = 0, dead_rows = 0;
};

/// Over 2,000 fresh sequences, which depend on the seed alone. `answer` may plant decoys in them first.
TestScore test_puzzles(std::uint64_t seed, const std::function<Puzzles(Random&, Index count)>& generate,
                       const std::function<Guess(Puzzles&, Random&)>& answer);

/// The mean cross-entropy of the guess.
Tensor puzzle_loss(const Guess& guess, const StepInputs& puzzles);

/// One id for each sequence, as a tensor.
Tensor id_tensor(const TaskIds& ids, Device device);
/// Each row of x, scaled to length 1.
Tensor unit_rows(const Tensor& x);

}  // namespace tacet::apps
