// What a launcher (mpirun, mpiexec, srun) left in the environment. Reading it starts nothing.
#pragma once

#include <cstdlib>
#include <initializer_list>

namespace tacet::kernels {

struct Launch {
  int ranks = 1;
  int local_rank = 0;  // among the ranks on this machine; it picks the GPU
};

/// The value of the first of `names` that is set to `least` or more; otherwise `least`.
inline int launch_variable(std::initializer_list<const char*> names, int least) {
  for (const char* name : names) {
    const char* text = std::getenv(name);
    const long value = text == nullptr ? -1 : std::strtol(text, nullptr, 10);
    if (value >= least) return static_cast<int>(value);
  }
  return least;
}

/// Slurm's variables count only beside PMIx's: the tasks of a job array, or of a plain srun, work alone.
inline Launch find_launch() {
  const int ranks = std::getenv("PMIX_RANK") == nullptr
                        ? launch_variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}, 1)
                        : launch_variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, 1);
  if (ranks == 1) return {};
  return {ranks, launch_variable({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}, 0)};
}

}  // namespace tacet::kernels
