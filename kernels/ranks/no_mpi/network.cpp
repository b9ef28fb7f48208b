#include "kernels/ranks/network.h"

namespace tacet::kernels {

std::unique_ptr<Network> join_network() { return nullptr; }

}  // namespace tacet::kernels
