// The program's first-use check (apps/check/first_use.h), with verdicts that last as long as the process.
#pragma once

#include "python/native/call.h"

namespace tacet::python {

/// Throws if a family of kernels that this call will use differs from the CPU. It does nothing for a call on
/// the CPU, or if $TACET_GPU_CHECK is 0. Call it while `Hosted`.
void require_right_kernels(const Variant& variant, const Named& inputs, int card);

}  // namespace tacet::python
