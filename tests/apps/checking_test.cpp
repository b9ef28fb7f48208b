// The commands that check and measure: attend, audit and bench.
#include <catch2/catch.hpp>
#include <nlohmann/json.hpp>

#include "apps/check/audit.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "ops/check/trial.h"
#include "ops/view.h"
#include "tests/emulator/gpu.h"
#include "tests/support/program.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {
namespace {

internal::Named inputs_to_attend(const std::string& name, DType dtype) {
  return internal::random_inputs(Variant(name), {1, 2, 1, 5, 7, 4}, Random(0), dtype);
}

/// The keys of the claims that hold.
std::string claims_upheld(const std::string& subject) {
  const apps::Json found = run_tacet_json({"audit", subject, "--device", "cpu"});
  std::string upheld;
  for (const char* key : {"gradients_ok", "causal", "null_inert", "shift_invariant", "can_be_silent"})
    upheld += found.at(key).get<bool>() ? std::string(upheld.empty() ? "" : " ") + key : "";
  return upheld;
}

apps::Json bench_once(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"bench", "--rounds", "1", "--device", "cpu"});
  return run_tacet_json(arguments);
}

}  // namespace

TEST_CASE("attend writes y, and given dy a gradient for every float input", "[attend]") {
  const TempFolder folder;
  const auto attended = [&](const internal::Named& inputs) {
    save_tensors(folder / "in", inputs);
    run_tacet_json({"attend", "pn_fir_tau", folder / "in", folder / "out", "--bidirectional", "--window", "3",
                    "--device", "cpu"});
    return load_tensors(folder / "out");
  };
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16}) {
    internal::Named inputs = inputs_to_attend("pn_fir_tau", dtype);
    inputs["time"] = reshape(Tensor::arange(0, 7, DType::i64), {1, 7});
    const internal::Named found = attended(inputs);
    const internal::Named truth = internal::run_trial(
        Variant("pn_fir_tau"), internal::placed(inputs, DType::f64, Device::cpu), {false, 3, {}, true});
    CHECK(found.size() == 5);
    CHECK(found.at("y").dtype() == dtype);
    for (const auto& error : internal::trial_errors(found, truth, inputs))
      CHECK(error.second < (dtype == DType::f64 ? 1e-9 : dtype == DType::f32 ? 2e-4 : 4 * 0x1p-8));
    inputs.erase("dy");
    CHECK(attended(inputs).size() == 1);
  }
}

TEST_CASE("attend makes several calls, each between its own files", "[attend]") {
  const TempFolder folder;
  for (const std::string name : {"sm", "pn_tau"})
    save_tensors(folder / name, inputs_to_attend(name, DType::f64));
  run_tacet_json({"attend", "sm,pn_tau", folder / "{}", folder / "{}.out"});
  for (const std::string name : {"sm", "pn_tau"}) {
    run_tacet_json({"attend", name, folder / name, folder / "alone"});
    CHECK(folder.read(name + ".out") == folder.read("alone"));
  }
  CHECK(run_tacet({"attend", "sm,pn_tau", folder / "{}", folder / "one"}).refused("put {} in OUT"));
}

TEST_CASE("attend refuses bad input, and then writes nothing", "[attend]") {
  const TempFolder folder;
  const auto attend_with = [&](const std::string& name, const std::string& input, const Tensor& values) {
    internal::Named inputs = inputs_to_attend(name, DType::f32);
    if (values) {
      inputs[input] = values;
    } else {
      inputs.erase(input);
    }
    save_tensors(folder / "in", inputs);
    return run_tacet({"attend", name, folder / "in", folder / "out", "--device", "cpu"});
  };
  CHECK(attend_with("sm", "k", {}).refused("no tensor `k`"));
  CHECK(attend_with("pn_tau", "tau", {}).refused("needs `tau`"));
  CHECK(attend_with("sm", "k", Tensor::zeros({1, 1, 7, 5})).refused("k has shape [1, 1, 7, 5]"));
  CHECK(attend_with("sm", "dy", Tensor::zeros({1, 2, 4, 4})).refused("dy has shape"));
  CHECK(attend_with("sm", "q", Tensor::zeros({1, 2, 5, 4}, DType::i32)).refused("integers"));
  CHECK(attend_with("sm", "q", Tensor::zeros({1, 2, 0, 4})).refused("no size 0"));
  CHECK(attend_with("sm", "v", Tensor::full({1, 1, 7, 4}, NAN)).refused("`v`"));
  CHECK(attend_with("sm_o", "presence", Tensor::full({1, 7}, -1)).refused("negative"));
  CHECK(attend_with("afa", "nu", Tensor::full({2}, -1)).refused("`nu`"));
  CHECK(attend_with("sm", "v", Tensor::full({1, 1, 7, 4}, 3e38)).refused("no finite"));
  CHECK(attend_with("sm", "maks", Tensor::full({5, 7}, 1)).refused("did you mean 'mask'"));
  CHECK(attend_with("sm", "dy", Tensor::full({1, 2, 5, 4}, NAN)).refused("`dy`"));
  CHECK(attend_with("sm_rope", "time", Tensor::full({1, 7}, 300, DType::bf16)).refused("too coarse"));
  CHECK(attend_with("pn:warm=5", "time", {}).refused("belongs to a model"));
  CHECK(run_tacet({"attend", "sm", folder / "absent", folder / "out"}).refused("absent"));
  CHECK(run_tacet({"attend", "sm", folder / "in", folder / "in"}).refused("is the input"));
  CHECK(!internal::path_exists(folder / "out"));
}

TEST_CASE("attend takes masks as other libraries save them, or says why not", "[attend]") {
  const TempFolder folder;
  internal::Named inputs = inputs_to_attend("sm_fir", DType::f32);
  const auto attend_with = [&](const std::string& input, const Tensor& values) {
    internal::Named all = inputs;
    all[input] = values;
    save_tensors(folder / "in", all);
    return run_tacet({"attend", "sm_fir", folder / "in", folder / "out"});
  };
  const Tensor additive = Tensor::zeros({1, 7});
  slice(additive, 1, 0, 2).fill(-HUGE_VAL);
  CHECK(attend_with("mask", additive).refused("score_bias"));
  CHECK(attend_with("score_bias", Tensor::full({1, 7}, HUGE_VAL)).refused("`score_bias`"));
  CHECK(attend_with("score_bias", Tensor::full({1, 7}, NAN)).refused("`score_bias`"));
  CHECK(attend_with("mask", Tensor::zeros({5, 7})).refused("score_bias"));

  REQUIRE(attend_with("score_bias", additive).err.empty());
  const internal::Named clean = load_tensors(folder / "out");
  CHECK(clean.at("dscore_bias").shape() == additive.shape());
  for (const char* input : {"k", "v"}) slice(inputs.at(input), 2, 0, 2).fill(NAN);
  REQUIRE(attend_with("score_bias", additive).status == 0);
  for (const auto& [name, x] : load_tensors(folder / "out")) CHECK(x.values() == clean.at(name).values());
  CHECK(attend_with("score_bias", Tensor::zeros({1, 7})).refused("`k`"));
}

TEST_CASE("attend takes an empty batch", "[attend]") {
  const TempFolder folder;
  internal::Named inputs = inputs_to_attend("pn_fir_tau", DType::f32);
  for (const char* name : {"q", "k", "v", "dy"})
    inputs[name] = Tensor::zeros(inputs.at(name).shape().with(0, 0));
  save_tensors(folder / "in", inputs);
  run_tacet_json({"attend", "pn_fir_tau", folder / "in", folder / "out", "--device", "cpu"});
  const internal::Named found = load_tensors(folder / "out");
  CHECK(found.at("y").shape() == Shape{0, 2, 5, 4});
  CHECK(found.at("dtau").item() == 0);
}

TEST_CASE("audit finds each variant's claims", "[audit]") {
  const std::pair<const char*, const char*> claims[] = {
      {"sm", "gradients_ok causal shift_invariant"},
      {"entmax_fir", "gradients_ok causal shift_invariant"},
      {"pn_fir_tau", "gradients_ok causal can_be_silent"},
      {"pn_c", "gradients_ok causal shift_invariant can_be_silent"},
      {"sink_rope_o", "gradients_ok causal null_inert can_be_silent"},
      {"sm1_fir_o", "gradients_ok causal can_be_silent"},
      {"sm_fourier", "gradients_ok shift_invariant"},
      {"sm_fourier:shape=dc", "gradients_ok causal shift_invariant"},  // all of a row's scores are alike
      {"sm_morlet", "gradients_ok causal shift_invariant"},
      {"afa", "gradients_ok causal shift_invariant"},
      {"sm/pn/sm_fourier", "gradients_ok"}};
  for (const auto& entry : claims) {
    INFO(entry.first);
    CHECK(claims_upheld(entry.first) == entry.second);
  }
  CHECK(run_tacet_json({"audit", "sm_fourier"}).at("decodes_ok").is_null());
  CHECK(run_tacet({"audit", "pn_fri"}).refused("did you mean 'pn_fir'"));
  CHECK(run_tacet({"audit", "runs/absent"}).refused("neither a run's folder nor a variant"));
}

TEST_CASE("in two blocks with random biases, only full closure makes zero tokens inert", "[audit]") {
  const auto moved = [](const std::string& name) {
    return run_tacet_json({"audit", name, "--device", "cpu"}).at("measured").at("null_inert").get<double>();
  };
  CHECK(moved("sm_o") <= 1e-9);
  CHECK(moved("sm_o:closure=attention") > 1e-2);

  const Tensor ids = Tensor::from<std::int32_t>({-1, 3, -1, -1, 5}, {1, 5});
  const Tensor hidden = apps::model_to_audit("sm_o", 0)->hidden(ids);
  for (const Index t : {0, 2, 3}) CHECK(slice(hidden, 1, t, 1).values() == std::vector<double>(16));
}

TEST_CASE("audit reads a trained run", "[audit]") {
  const TempFolder folder;
  run_tacet_json({"train", "--attention", "pn_fir_tau", "--steps", "2", "--layers", "1", "--width", "8",
                  "--heads", "2", "--length", "16", "--data",
                  folder.write("text", std::string(200, 'a') + " quick brown fox jumps over the lazy dog"),
                  "--out", folder / "run", "--device", "cpu"});
  CHECK(claims_upheld(folder / "run") == "gradients_ok causal can_be_silent");
}

TEST_CASE("audit compares the GPU with the CPU", "[audit][gpu]") {
  use_test_gpu();
  const apps::Json found = run_tacet_json({"audit", GENERATE("pn_fir_tau", "gdn"), "--device", "cuda"});
  for (const char* key : {"gpu_f32_ok", "gpu_bf16_ok"}) CHECK(found.at(key).get<bool>());
  CHECK(found.at("measured").at("gpu_f32_ok").get<double>() > 0);
}

TEST_CASE("bench reports a row for each variant", "[bench]") {
  const std::vector<std::string> lines[] = {
      {"attention", "--shape", "1,2,40,8", "--silent", "0.5", "--kv-heads", "1"},
      {"step", "--layers", "1", "--width", "16", "--length", "8", "--batch", "2", "--plain"},
      {"sample", "--layers", "1", "--width", "12", "--length", "9"}};
  for (std::vector<std::string> line : lines) {
    line.insert(line.end(), {"--attention", "sm,afa_fir"});
    const apps::Json found = bench_once(line);
    CHECK(found.at("rows").at(1).at("attention").get<std::string>() == "afa_fir");
    for (const char* key : {"ms", "peak_mib"}) CHECK(found.at(key).get<double>() > 0);
  }
}

TEST_CASE("bench shows fused memory growing with T, and plain memory with its square", "[bench]") {
  const auto growth = [](std::vector<std::string> line) {
    const auto peak = [&](const char* shape) {
      line.insert(line.end(), {"--shape", shape});
      return bench_once(line).at("peak_mib").get<double>();
    };
    const double small = peak("1,1,128,8");
    return peak("1,1,512,8") / small;
  };
  CHECK(growth({"attention"}) < 6);
  CHECK(growth({"attention", "--plain"}) > 10);
}

TEST_CASE("bench refuses what it cannot measure", "[bench]") {
  for (const char* shape : {"1,2,3", "1,2,0,4", "1,2,-3,4", "pape", "1,1,99999999999999999999,1"})
    CHECK(run_tacet({"bench", "attention", "--shape", shape}).refused("--shape"));
  CHECK(run_tacet({"bench", "attention", "--silent", "2"}).refused("--silent"));
  CHECK(run_tacet({"bench", "attention", "--preset", "tiny"}).refused("does not take"));
  CHECK(run_tacet({"bench", "step", "--preset", "tiyn"}).refused("'tiny'"));
  CHECK(run_tacet({"bench", "sample", "--preset", "tiny", "--attention", "sm_fourier"}).refused("future"));
}

}  // namespace tacet::testing
