// The commands on the GPU, where steps are replayed from a graph and their losses are read late.
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "engine/device.h"
#include "nn/runs/run.h"
#include "tests/emulator/gpu.h"
#include "tests/support/small_training.h"

namespace tacet::testing::train_on_gpu {
namespace {

TEST_CASE_METHOD(SmallTraining, "A GPU run resumes exactly, and opens on the CPU", "[gpu][train_gpu]") {
  use_test_gpu();
  const std::string flags = "--device cuda --layers 1 --attention pn_fir_tau:warm=2 --steps 8 ";
  const apps::Json whole = run_tacet_json(train(flags + "--out @whole"));
  CHECK(whole.at("device") == "cuda");
  CHECK(load_run(*this / "whole").recipe.dtype == default_dtype(Device::cuda));

  run_tacet_json(train(flags + "--out @parts --stop-after 3"));
  run_tacet_json(words("train --device cuda --threads 1 --resume --out @parts"));
  CHECK((files("parts") == files("whole")));
  CHECK(run_tacet_json(words("eval @whole --device cuda")).at("loss") == whole.at("best_valid_loss"));
  CHECK(run_tacet_json(words("eval @whole")).at("loss").get<double>() ==
        Approx(whole.at("best_valid_loss").get<double>()).epsilon(1e-2));
}

TEST_CASE_METHOD(SmallTraining, "The GPU names the very step that diverged", "[gpu][train_gpu]") {
  use_test_gpu();
  const std::string flags = "--layers 1 --dtype f32 --lr 1e30 ";
  CHECK(run_tacet(train(flags + "--out @cpu")).status == 1);
  CHECK(run_tacet(train(flags + "--out @gpu --device cuda")).status == 1);
  CHECK(diverged_at(*this / "gpu").value_or(-1) == diverged_at(*this / "cpu").value_or(-2));
}

}  // namespace
}  // namespace tacet::testing::train_on_gpu
