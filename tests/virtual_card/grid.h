// Runs a kernel's grid: block after block, and within a block warp after warp, from barrier to barrier.
#pragma once

#include "tests/virtual_card/ptx.h"

namespace tacet::virtual_card {

struct Launch {
  unsigned blocks, threads;
  std::size_t shared_bytes;
  std::vector<std::byte> parameters;
};

/// Returns how many tensor-core instructions ran. Throws a Fault that quotes the instruction to blame.
std::size_t run_grid(const Kernel& kernel, const Launch& launch, GlobalMemory& memory);

}  // namespace tacet::virtual_card
