// OpenBLAS maps a large buffer for each thread: some as it is loaded, and the rest in a product. If it is
// refused one, as under `ulimit -v`, it tries again for ever. So whoever is about to set it going asks here
// first.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstddef>

namespace tacet::kernels {

/// It makes only system calls, so it can run before any library is set up.
inline bool has_room_for_blas(std::size_t buffers) {
  rlimit addresses{};
  rlimit data{};
  getrlimit(RLIMIT_AS, &addresses);
  getrlimit(RLIMIT_DATA, &data);
  if (addresses.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY) return true;
  const std::size_t bytes = buffers * (std::size_t{140} << 20);  // 128 MiB, and the thread's stack
  void* room =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) return false;
  munmap(room, bytes);
  return true;
}

}  // namespace tacet::kernels
