// One attention call on tensors that are known by name, as in the files of `tacet attend`. That command,
// `bench`, `audit`, the first-use check and the conformance suite all make, run and judge their calls here.
#pragma once

#include <map>
#include <string>

#include "engine/random.h"
#include "ops/attention/attend.h"

namespace tacet::internal {

/// Inputs: q, k, v, the variant's learned tensors, and perhaps dy and the other AttentionInputs.
/// Results: y, and dq, dk, dtau and so on.
using Named = std::map<std::string, Tensor>;

struct TrialSizes {
  Index batch, heads, key_heads, queries, keys, width;
  Index value_width = width;
};

/// All that the variant needs, and dy, on the CPU. Learned tensors get values of an ordinary size, and a
/// fifth of the tokens have no presence. q, k, v and dy have type `dtype`, and the rest its wide type.
Named random_inputs(const Variant& variant, const TrialSizes& sizes, const Random& random, DType dtype);

/// Adds a mask that differs by head and makes some padding; and a bias and two segments, if the variant takes
/// them.
Named with_random_masking(const Variant& variant, Named inputs, const Random& random);

/// The inputs on `device`: q, k, v and dy in `dtype`, and other floats in its wide type, but for `time`,
/// which keeps its own.
Named placed(const Named& inputs, DType dtype, Device device);

/// Those of the inputs that have a gradient become variables.
Named with_variables(const Named& inputs);

/// Any name that is not one of its fields goes among the learned tensors.
AttentionInputs inputs_named(Named inputs);
/// `attend_named` calls attention as a model does. `attend_bare` calls it as a user does, with every check.
Tensor attend_named(const Variant& variant, const Named& inputs, const AttentionOptions& options = {});
Tensor attend_bare(const Variant& variant, const Named& inputs, const AttentionOptions& options = {});

/// y and, given dy, a gradient for every float input but dy, mask and time; zeros for one that is not used.
Named run_trial(const Variant& variant, const Named& inputs, const AttentionOptions& options = {},
                decltype(attend_named) forward = attend_named);

/// The worst error of `gradient_error` over every f64 input that has a gradient.
double trial_gradient_error(const Variant& variant, const Named& inputs, const AttentionOptions& options = {},
                            int directions = 8);

bool all_finite(const Tensor& x);

/// |found − truth| / |truth| in the Euclidean norm. There is no floor, so zeros are off by 1 and the wrong
/// sign by 2, however small the truth. The error is infinite for a NaN or another shape.
double relative_error(const Tensor& found, const Tensor& truth);

/// A learned tensor's gradient is a sum over all rows, and under a random dy its terms nearly cancel, which
/// leaves mostly their rounding. This adds to dy the way in which each learned tensor moves y, so that they
/// add up.
Named with_aligned_upstream(const Variant& variant, const Named& inputs,
                            const AttentionOptions& options = {});

/// Whether a result is so far below its terms that f32 cannot tell it from zero, as dq is where a query sees
/// one key.
bool vanishes(const Tensor& truth, const Named& inputs);

/// The relative error of each result of a trial. One that vanishes has none, and is set against |dy| instead.
/// The slope of presence is one-sided at 0, so it is not judged there.
std::map<std::string, double> trial_errors(const Named& found, const Named& truth, const Named& inputs);

/// One trial in f32 or bf16, beside the CPU in f64. The inputs must be exact in bf16.
struct DeviceTrial {
  Named inputs, truth, found;
  /// Rounding is judged against the plain formula's in the same type: a result may err by twice that, and by
  /// `slack` more. The plain formula may share kernels that are wrong, so the allowance is also at most four
  /// times what shaking the inputs' last bits does in f64, and at most a quarter.
  std::map<std::string, double> allowances;
  double slack;

  DeviceTrial(const Variant& variant, const Named& given, const AttentionOptions& options, DType dtype,
              Device device = Device::cuda);

  /// Each error less its allowance, which should be at most the slack.
  std::map<std::string, double> excess(const Named& results) const;
  double worst_excess() const;
};

}  // namespace tacet::internal
