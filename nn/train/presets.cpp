#include "nn/train/presets.h"

#include "engine/check.h"

namespace tacet {

const std::vector<Preset>& presets() {
  static const std::vector<Preset> table{
      {"modern",
       "4 layers of width 128 on characters, with RMSNorm, rope, QK-norm, SwiGLU and Muon; the default",
       {.model = {.positions = ModelConfig::Positions::rope,
                  .norm = Norm::rms,
                  .mlp = nn::MlpKind::swiglu,
                  .qk_norm = true},
        .optimiser =
            {.rate = 4e-3, .last_rate = 4e-4, .warm_up = 20, .steps = 500, .schedule = Schedule::wsd},
        .method = Method::muon},
       65},
      {"tiny", "modern's size with LayerNorm, a position table, GELU and AdamW; it needs more steps", {}, 65},
      {"char",
       "6 layers of width 384 on characters: nanoGPT's Shakespeare model",
       {.model = {.length = 256, .layers = 6, .heads = 6, .width = 384, .dropout = 0.2},
        .optimiser = {.last_rate = 1e-4, .steps = 5000},
        .batch = 64},
       65},
      {"spectral",
       "6 layers of width 256 on characters: the FourierQK paper's model",
       {.model = {.length = 256,
                  .layers = 6,
                  .heads = 8,
                  .width = 256,
                  .dropout = 0.1,
                  .biases = true,
                  .tied = false},
        .optimiser = {.rate = 3e-4, .last_rate = 0, .warm_up = 200, .steps = 5000, .beta2 = 0.95},
        .batch = 64},
       65},
      {"wiki",
       "6 layers of width 64 on words: the off-switch paper's model",
       {.model = {.length = 256,
                  .layers = 6,
                  .heads = 4,
                  .width = 64,
                  .dropout = 0.1,
                  .biases = true,
                  .wide_start = true},
        .optimiser = {.rate = 5e-4, .last_rate = 0, .warm_up = 400, .steps = 50000, .beta2 = 0.95},
        .tokenizer = "word",
        .batch = 64,
        .fixed_windows = true,
        .eval_every = 1200},
       23168},
      {"gpt2",
       "12 layers of width 768: GPT-2's size, for benchmarks; set the steps yourself",
       {.model = {.vocabulary = 50304, .length = 1024, .layers = 12, .heads = 12, .width = 768},
        .optimiser = {.rate = 6e-4, .last_rate = 6e-5, .warm_up = 2000, .steps = 0, .beta2 = 0.95},
        .batch = 16},
       50304}};
  return table;
}

const Preset& find_preset(const std::string& name) {
  const Preset* found = find_entry(presets(), name);
  if (found == nullptr)
    fail("unknown preset '{}'{} there are {}", name, did_you_mean(name, names_of(presets())),
         listed(names_of(presets())));
  return *found;
}

}  // namespace tacet
