#include "apps/cli/train_flags.h"

#include <algorithm>

#include "engine/check.h"

namespace tacet::apps {

std::vector<Flag> TrainFlags::flags() {
  std::vector<Flag> all{
      {"--data", &data,
       "A text file, or a folder with train.txt, valid.txt and perhaps test.txt; several are joined (the "
       "built-in text)"},
      {"--task", &task, "A synthetic task instead of a text; see `tacet list`"},
      {"--preset", &preset, "The model and its training; see `tacet list` (tiny)"},
      {"--from", &from, "Start from this run's best weights"},
      {"--steps", &steps, "Training steps"},
      {"--layers", &layers, "Transformer layers"},
      {"--heads", &heads, "Attention heads in a layer"},
      {"--kv-heads", &kv_heads, "Key and value heads, each shared by a group of heads (as many as heads)"},
      {"--width", &width, "Width of the residual stream"},
      {"--length", &length, "Tokens in a training window"},
      {"--batch", &batch, "Windows in a step"},
      {"--lr", &rate, "The peak learning rate; the last one keeps its proportion"},
      {"--dropout", &dropout, "The share of values dropped in training"},
      {"--tokenizer", &tokenizer, "char, byte, word, or a folder with GPT-2's vocab.json and merges.txt"},
      {"--objective",
       &objective,
       "Predict the next token, or masked ones with an encoder (next)",
       {"next", "masked"}},
      {"--dtype", &dtype, "Type of the activations (bf16 on the GPU, f32 on the CPU)", {"f32", "bf16"}},
      {"--window", &window, "Attend only to keys less than this many places away (0: to all)"},
      {"--accumulate", &accumulate, "Take each batch in this many parts, to save memory (1)"},
      {"--eval-every", &eval_every, "Steps between validations (250; 1200 for wiki)"},
      {"--save-every", &save_every, "Steps between saves (at each validation)"}};
  for (const Flag& flag : task_options.flags()) all.push_back(flag);
  return all;
}

bool flag_is_given(const Flag& flag) {
  return std::visit(
      [](const auto* value) {
        if constexpr (requires { static_cast<bool>(*value); }) return static_cast<bool>(*value);
        return false;
      },
      flag.value);
}

TaskRequest TrainFlags::task_request(const std::string& attention, const Context& context) const {
  TrainFlags others = *this;
  others.task.reset();
  others.steps.reset();
  others.batch.reset();
  others.rate.reset();
  others.layers.reset();
  others.task_options = {};
  for (const Flag& flag : others.flags())
    require(!flag_is_given(flag), "{} has no meaning with --task; leave one out", flag.name);
  return {.task = task.value(),
          .attention = attention,
          .seed = context.seed,
          .device = context.device,
          .steps = steps,
          .batch = batch,
          .rate = rate,
          .layers = layers,
          .options = task_options};
}

Recipe TrainFlags::applied_to(Recipe recipe) const {
  require(!task_options.any_given(), "--outliers and --irregular belong to --task track");
  require(steps.value_or(1) >= 1, "--steps must be 1 or more, not {}", steps.value_or(1));
  require(rate.value_or(0) >= 0, "--lr cannot be negative");
  require(kv_heads.value_or(1) >= 1, "--kv-heads must be 1 or more, not {}", kv_heads.value_or(1));
  const auto set = [](auto& setting, const auto& given) { setting = given.value_or(setting); };
  ModelConfig& model = recipe.model;
  set(model.layers, layers);
  set(model.heads, heads);
  set(model.width, width);
  set(model.length, length);
  set(model.dropout, dropout);
  set(model.window, window);
  if (kv_heads && *kv_heads != model.key_heads()) model.kv_heads = *kv_heads;
  set(recipe.batch, batch);
  set(recipe.accumulate, accumulate);
  set(recipe.tokenizer, tokenizer);
  set(recipe.eval_every, eval_every);
  set(recipe.save_every, save_every);
  if (objective) recipe.objective = *objective == "next" ? Objective::next : Objective::masked;
  model.causal = recipe.objective == Objective::next;
  if (dtype) recipe.dtype = *dtype == "f32" ? DType::f32 : DType::bf16;

  AdamWConfig& optimiser = recipe.optimiser;
  set(optimiser.steps, steps);
  optimiser.warm_up = std::min(optimiser.warm_up, optimiser.steps / 10);
  if (rate && optimiser.rate > 0) optimiser.last_rate *= *rate / optimiser.rate;
  set(optimiser.rate, rate);
  return recipe;
}

}  // namespace tacet::apps
