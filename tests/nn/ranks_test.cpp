// Data-parallel training. ctest runs the hidden cases under mpirun, where MPI is installed.
#include "engine/distributed/ranks.h"

#include <catch2/catch.hpp>
#include <cstdlib>

#include "engine/error.h"
#include "kernels/ranks/launch.h"
#include "nn/train/trainer.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet {
namespace {

kernels::Launch launch_under(const std::map<std::string, std::string>& variables) {
  for (const auto& variable : variables) setenv(variable.first.c_str(), variable.second.c_str(), 1);
  const kernels::Launch launch = kernels::find_launch();
  for (const auto& variable : variables) unsetenv(variable.first.c_str());
  return launch;
}

/// The weights after a few steps on `count` sequences, from `first`, of each batch of 8.
Tensor weights_after_sharing(Index first, Index count, const std::function<void(const Tensor&)>& average) {
  Transformer model(
      {.vocabulary = 11, .length = 12, .layers = 2, .width = 16, .attention = "pn_fir_tau", .dropout = 0.2});
  model.initialise(1, Device::cpu, DType::f64);
  Trainer trainer(model,
                  {.optimiser = {.rate = 1e-2, .warm_up = 1}, .first_sequence = first, .average = average});
  for (int step = 0; step < 5; ++step) {
    const Tensor all = cast(round(Random(step).uniform({8, 13}, 0, 10)), DType::i32);
    const Tensor own = slice(all, 0, first, count);
    trainer.step({slice(own, 1, 0, 12), slice(own, 1, 1, 12)});
  }
  return model.parameters().flat().copy();
}

}  // namespace

TEST_CASE("a process on its own is the only rank", "[ranks]") {
  const Tensor x = Tensor::full({3}, 2);
  average_over_ranks(x);
  CHECK(x.values() == std::vector<double>{2, 2, 2});
  CHECK(rank_count() == 1);
  CHECK(this_rank() == 0);
  CHECK(any_rank(true));
  CHECK_FALSE(any_rank(false));
  CHECK_THROWS_AS(average_over_ranks(Tensor::zeros({3}, DType::i32)), Error);
}

TEST_CASE("launchers are recognised, and a job array is none", "[ranks]") {
  const kernels::Launch open_mpi =
      launch_under({{"OMPI_COMM_WORLD_SIZE", "4"}, {"OMPI_COMM_WORLD_LOCAL_RANK", "1"}});
  CHECK(open_mpi.ranks == 4);
  CHECK(open_mpi.local_rank == 1);
  CHECK(launch_under({{"PMI_SIZE", "3"}}).ranks == 3);
  CHECK(launch_under({{"PMIX_RANK", "0"}, {"SLURM_STEP_NUM_TASKS", "2"}}).ranks == 2);
  CHECK(launch_under({{"SLURM_ARRAY_TASK_ID", "2"}, {"SLURM_STEP_NUM_TASKS", "2"}}).ranks == 1);
}

TEST_CASE("two ranks match one process at the same total batch", "[.two_ranks]") {
  REQUIRE(rank_count() == 2);
  CHECK(any_rank(this_rank() == 1));
  CHECK_FALSE(any_rank(false));
  const Tensor alone = weights_after_sharing(0, 8, nullptr);
  const auto distance = [&](const Tensor& other) { return amax(abs(other - alone), 0).item(); };
  CHECK(distance(weights_after_sharing(4 * this_rank(), 4, average_over_ranks)) < 1e-9);
  CHECK(distance(weights_after_sharing(4 * this_rank(), 4, nullptr)) > 1e-3);
}

TEST_CASE("a rank that ends early does not leave the other waiting", "[.rank_leaves]") {
  REQUIRE(rank_count() == 2);
  if (this_rank() == 1) return;
  CHECK_THROWS_AS(average_over_ranks(Tensor::zeros({3})), Error);
  CHECK_THROWS_AS(wait_for_ranks(), Error);
}

}  // namespace tacet
