// One attention call on tensors that are known by name, as in the files of `tacet attend`. That command,
// `bench`, `audit` and the conformance suite all make, run and judge their calls here.
#pragma once

#include <map>
#include <string>

#include "engine/random.h"
#include "ops/attention/attend.h"

namespace tacet::apps {

/// Inputs: q, k, v, the variant's learned tensors, and perhaps presence, mask, time and dy.
/// Results: y, and dq, dk, dtau and so on.
using Named = std::map<std::string, Tensor>;

struct TrialSizes {
  Index batch, heads, key_heads, queries, keys, width;
  Index value_width = width;
};

/// All that the variant needs, and dy, on the CPU. Learned tensors get values of an ordinary size, and a
/// fifth of the tokens have no presence. q, k, v and dy have type `dtype`, and the rest its wide type.
Named random_inputs(const Variant& variant, const TrialSizes& sizes, const Random& random, DType dtype);

/// The inputs on `device`: q, k, v and dy in `dtype`, and other floats in its wide type.
Named placed(const Named& inputs, DType dtype, Device device);

/// Those of the inputs that have a gradient become variables.
Named with_variables(const Named& inputs);

Tensor attend_named(const Variant& variant, const Named& inputs, const AttentionOptions& options = {});

/// y and, given dy, a gradient for every float input but dy, mask and time; zeros for one that is not used.
Named run_trial(const Variant& variant, const Named& inputs, const AttentionOptions& options = {});

/// The worst error of `gradient_error` over every f64 input that has a gradient.
double trial_gradient_error(const Variant& variant, const Named& inputs, const AttentionOptions& options = {},
                            int probes = 8);

bool all_finite(const Tensor& x);

/// |found − truth| / |truth| in the Euclidean norm, with a floor of 0.01 an element under a truth that is
/// zero. It is infinite for a NaN or another shape.
double relative_error(const Tensor& found, const Tensor& truth);

/// In bf16 a fused result may err twice as much as the plain twin's, plus this: four roundings. The twin is
/// sometimes lucky, above all in a gradient that is one number.
inline constexpr double bf16_slack = 4 * 0x1p-8;

/// `relative_error` for each result of a trial. The slope of presence is one-sided at 0, so it is not judged
/// there.
std::map<std::string, double> trial_errors(const Named& found, const Named& truth, const Named& inputs);

}  // namespace tacet::apps
