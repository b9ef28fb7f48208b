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

/// |found − truth| / (|truth| + floor) in the Euclidean norm. A truth may be zero, so the floor is
/// `more_floor` plus 0.01 for each element. The error is infinite for a NaN or another shape.
double relative_error(const Tensor& found, const Tensor& truth, double more_floor = 0);

/// That error for each result of a trial. The slope of presence is one-sided at 0, so it is not judged there.
/// A learned tensor's gradient is a sum over all rows, whose rounding stays even if its terms cancel; so its
/// floor is raised by `sum_floor` times |dy|, which stands for the size of those terms.
std::map<std::string, double> trial_errors(const Named& found, const Named& truth, const Named& inputs,
                                           double sum_floor = 0.01);

/// For each result of the GPU in bf16, its error less twice that of the plain twin in bf16. It should be at
/// most `bf16_slack`, four roundings. The inputs must be exact in bf16, and long enough for luck to even out.
std::map<std::string, double> bf16_excess(const Variant& variant, const Named& inputs,
                                          AttentionOptions options = {});
inline constexpr double bf16_slack = 4 * 0x1p-8;

}  // namespace tacet::apps
