#include "apps/cli/train_flags.h"

#include <algorithm>

#include "apps/cli/flag_values.h"
#include "engine/check.h"
#include "nn/train/words.h"

namespace tacet::apps {
namespace {

template <class Choice>
void choose(Choice& setting, const std::optional<std::string>& word) {
  if (word) setting = internal::choice_named<Choice>(*word).value();
}

/// A size that is given as it already works out leaves the setting alone, so that the two runs are the same.
void set_size(Index& setting, Index as_it_is, const std::optional<Index>& given, const char* flag) {
  if (!given) return;
  require(*given >= 1, "{} must be 1 or more, not {}", flag, *given);
  if (*given != as_it_is) setting = *given;
}

void set_windows(ModelConfig& model, const std::string& text) {
  model.window = 0;
  model.windows.clear();
  for (const std::string& piece : split(text, '/')) model.windows.push_back(whole_number("--window", piece));
  if (model.windows.size() > 1) return;
  model.window = model.windows[0];
  model.windows.clear();
}

void set_block(ModelConfig& model, const TrainFlags& flags) {
  choose(model.norm, flags.norm);
  choose(model.mlp, flags.mlp);
  choose(model.positions, flags.positions == "auto" ? "as_needed" : flags.positions);
  if (flags.qk_norm) model.qk_norm = *flags.qk_norm == "on";
  if (flags.window) set_windows(model, *flags.window);
  require(!flags.mlp_width || model.mlp != nn::MlpKind::none,
          "--mlp-width has no meaning with --mlp none; leave one out");
  const bool divides = model.heads >= 1 && model.width % model.heads == 0;
  set_size(model.head_width, divides || model.head_width > 0 ? model.width_of_head() : 0, flags.head_width,
           "--head-width");
  set_size(model.mlp_width, model.width_of_mlp(), flags.mlp_width, "--mlp-width");
  set_size(model.kv_heads, model.key_heads(), flags.kv_heads, "--kv-heads");
}

}  // namespace

std::vector<Flag> TrainFlags::reading_flags() {
  return {
      {"--format", &format, "What the files hold; u8, u16 and u32 are token ids (auto: their extensions say)",
       internal::words_for(DataFormat())},
      {"--text-key", &text_key, "The files are JSON Lines, and this key holds the text (text)"},
      {"--splits", &splits, "Whether a folder is divided by its files' names (names)",
       internal::words_for(internal::SplitsBy())}};
}

std::vector<Flag> TrainFlags::data_flags() {
  const std::vector<Flag> paths{
      {"--data", &data,
       "Text, .jsonl, .gz, .zst, a token file (.bin), a folder of them, or - for standard input; several are "
       "joined (the built-in text)"},
      {"--valid", &valid, "The validation split (a folder's validation files, or else the last tenth)"},
      {"--test", &test, "The test split (a folder's test files)"}};
  return joined({paths, reading_flags()});
}

std::vector<Flag> TrainFlags::flags() {
  const std::vector<Flag> of_training{
      {"--documents",
       &documents,
       "Whether attention runs on from one document into the next (joined)",
       {"joined", "separate"}},
      {"--task", &task, "A synthetic task instead of a text; see `tacet list`"},
      {"--preset", &preset, "The model and its training; see `tacet list` (modern)"},
      {"--from", &from, "Start from this run's best weights, on the text of --data"},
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
      {"--accumulate", &accumulate, "Take each batch in this many parts, to save memory (1)"},
      {"--eval-every", &eval_every, "Steps between validations (250; 1200 for wiki)"},
      {"--save-every", &save_every, "Steps between saves (at each validation)"}};
  return joined({data_flags(), of_training, model_flags(), task_flags()});
}

std::vector<Flag> TrainFlags::task_flags() {
  return {{"--outliers", &outliers, "Task track: the share of measurements with ten times the noise (0)"},
          {"--irregular", &irregular, "Task track: drop half of the measurements, and pass the time stamps"},
          {"--pairs", &pairs, "Task mqar: keys and values in a sequence (4)"},
          {"--vocabulary", &vocabulary, "Task mqar: tokens in all, half of them keys (256)"},
          {"--absent", &absent, "Task mqar: the share of asked keys that the sequence lacks (0)"}};
}

std::vector<Flag> TrainFlags::model_flags() {
  using internal::words_for;
  return {
      {"--norm", &norm, "LayerNorm or RMSNorm", words_for(Norm())},
      {"--mlp", &mlp, "The MLP's activation; relu2 is the squared ReLU", words_for(nn::MlpKind())},
      {"--mlp-width", &mlp_width, "Hidden units of the MLP (4 widths; under swiglu, about 8/3)"},
      {"--head-width", &head_width, "Width of a head (width / heads)"},
      {"--qk-norm", &qk_norm, "RMSNorm of each head's queries and keys", {"on", "off"}},
      {"--positions",
       &positions,
       "A learned table, or rope in each layer that does not say otherwise; auto: a table unless all do",
       {"auto", "table", "rope", "none"}},
      {"--window", &window,
       "Attend only to keys less than this many places away (0: to all); or one for each layer: 32/32/0/32"},
      {"--optimizer", &optimizer, "muon takes the blocks' matrices, and leaves the rest to adamw",
       words_for(Method())},
      {"--weight-decay", &weight_decay, "Weight decay (0.1)"},
      {"--warmup", &warm_up, "Steps in which the rate rises (the preset's, up to a tenth of the steps)"},
      {"--schedule", &schedule, "wsd stays level, then falls straight to 0 over the last 60% of the steps",
       words_for(Schedule())},
      {"--dtype",
       &dtype,
       "Type of the activations; recent CPUs are faster in bf16 (f32, but bf16 for a text on a GPU that has "
       "it)",
       {"f32", "bf16"}}};
}

bool flag_is_given(const Flag& flag) {
  return std::visit(
      [](const auto* value) {
        if constexpr (requires { static_cast<bool>(*value); }) return static_cast<bool>(*value);
        return false;
      },
      flag.value);
}

std::vector<std::string> flag_words(TrainFlags flags) {
  std::vector<std::string> words;
  for (const Flag& flag : flags.flags()) {
    const auto add = [&]<class Value>(const Value* value) {
      if constexpr (std::is_same_v<Value, bool>) {
        if (*value) words.push_back(flag.name);
      } else if constexpr (std::is_same_v<Value, Repeated>) {
        for (const std::string& text : value->values) words.insert(words.end(), {flag.name, text});
      } else if constexpr (requires { value->has_value(); }) {
        if (*value) words.insert(words.end(), {flag.name, fmt::format("{}", **value)});
      }
    };
    std::visit(add, flag.value);
  }
  return words;
}

internal::DataRequest TrainFlags::data_request() const {
  require(text_key != "", "--text-key needs the name of a key");
  internal::DataRequest request{data.values, valid.values, test.values, text_key.value_or("")};
  choose(request.format, format);
  choose(request.splits, splits);
  return request;
}

void TrainFlags::require_files_to_read() const {
  require(data || valid || test || !(format || splits || text_key),
          "--format, --splits and --text-key describe files; name some with --data");
}

internal::TaskSettings TrainFlags::applied_to(internal::TaskSettings settings) const {
  settings.outliers = outliers.value_or(settings.outliers);
  settings.irregular = irregular || settings.irregular;
  settings.pairs = pairs.value_or(settings.pairs);
  settings.absent = absent.value_or(settings.absent);
  return settings;
}

Recipe TrainFlags::applied_to(Recipe recipe) const {
  require(steps.value_or(1) >= 1, "--steps must be 1 or more, not {}", steps.value_or(1));
  require(rate.value_or(0) >= 0, "--lr cannot be negative");
  const auto set = [](auto& setting, const auto& given) { setting = given.value_or(setting); };
  ModelConfig& model = recipe.model;
  set(model.vocabulary, vocabulary);
  set(model.layers, layers);
  set(model.heads, heads);
  set(model.width, width);
  set(model.length, length);
  set(model.dropout, dropout);
  set_block(model, *this);
  set(recipe.batch, batch);
  set(recipe.accumulate, accumulate);
  set(recipe.tokenizer, tokenizer);
  set(recipe.eval_every, eval_every);
  set(recipe.save_every, save_every);
  choose(recipe.objective, objective);
  model.causal = recipe.objective == Objective::next;
  choose(recipe.dtype, dtype);
  choose(recipe.method, optimizer);
  choose(recipe.documents, documents);

  AdamWConfig& optimiser = recipe.optimiser;
  if (steps && *steps != optimiser.steps) optimiser.warm_up = std::min(optimiser.warm_up, *steps / 10);
  set(optimiser.steps, steps);
  set(optimiser.warm_up, warm_up);
  require(!warm_up || *warm_up <= optimiser.steps || optimiser.steps == 0,
          "--warmup {} is more than the {} steps; lower it", optimiser.warm_up, optimiser.steps);
  set(optimiser.decay, weight_decay);
  choose(optimiser.schedule, schedule);
  if (rate && optimiser.rate > 0) {
    const bool is_steady = optimiser.last_rate == optimiser.rate;  // then no rounding may part the two
    optimiser.last_rate = is_steady ? *rate : optimiser.last_rate * (*rate / optimiser.rate);
  }
  set(optimiser.rate, rate);
  return recipe;
}

}  // namespace tacet::apps
