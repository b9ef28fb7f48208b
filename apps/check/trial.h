// The program's commands make, run and judge calls of attention as the library's first-use check does.
#pragma once

#include "ops/check/trial.h"

namespace tacet::apps {

using internal::all_finite, internal::relative_error, internal::trial_errors, internal::vanishes;
using internal::attend_bare, internal::attend_named, internal::run_trial, internal::trial_gradient_error;
using internal::GpuTrial, internal::Named, internal::TrialSizes;
using internal::inputs_named, internal::placed, internal::with_aligned_upstream, internal::with_variables;
using internal::random_inputs, internal::with_random_masking;

}  // namespace tacet::apps
