#include "kernels/cpu/onednn.h"

namespace tacet::kernels {

bool prefers_onednn() { return false; }
bool multiply_by_onednn(const Matmul&) { return false; }

}  // namespace tacet::kernels
