#include "kernels/ranks/network.h"

namespace tacet::kernels {

bool average_between_gpus(Network& /*network*/, void* /*values*/, Index /*count*/, DType /*dtype*/) {
  return false;
}

}  // namespace tacet::kernels
