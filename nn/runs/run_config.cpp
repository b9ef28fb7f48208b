#include "nn/runs/run_config.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/runs/migration.h"
#include "nn/runs/run_folder.h"
#include "nn/tokenizers/unicode.h"
#include "nn/train/words.h"

namespace tacet::internal {
namespace {

using ConfigJson = nlohmann::ordered_json;

constexpr std::size_t most_config_bytes = 1 << 18;

/// The one list of settings, for writing and for reading.
template <class Config, class Visit>
void each_setting(Config& config, bool is_task, Visit visit) {
  if (is_task) {
    visit("task", "name", config.task.name);
    visit("task", "outliers", config.task.outliers);
    visit("task", "irregular", config.task.irregular);
    visit("task", "pairs", config.task.pairs);
    visit("task", "absent", config.task.absent);
  }

  auto& model = config.recipe.model;
  visit("model", "attention", model.attention);
  visit("model", "vocabulary", model.vocabulary);
  visit("model", "length", model.length);
  visit("model", "layers", model.layers);
  visit("model", "heads", model.heads);
  visit("model", "kv_heads", model.kv_heads);
  visit("model", "width", model.width);
  visit("model", "dropout", model.dropout);
  visit("model", "causal", model.causal);
  visit("model", "window", model.window);
  visit("model", "positions", model.positions);
  visit("model", "biases", model.biases);
  visit("model", "attention_biases", model.attention_biases);
  visit("model", "tied", model.tied);
  visit("model", "gelu_tanh", model.gelu_tanh);
  visit("model", "wide_start", model.wide_start);
  visit("model", "formulas", model.formulas);
  visit("model", "norm", model.norm);
  visit("model", "norm_epsilon", model.norm_epsilon);
  visit("model", "mlp", model.mlp);
  visit("model", "mlp_width", model.mlp_width);
  visit("model", "head_width", model.head_width);
  visit("model", "qk_norm", model.qk_norm);
  visit("model", "rope_theta", model.rope_theta);
  visit("model", "windows", model.windows);
  visit("model", "out_bias", model.out_bias);
  visit("model", "rope_factor", model.rope_scaling.factor);
  visit("model", "rope_low_frequency_factor", model.rope_scaling.low_frequency_factor);
  visit("model", "rope_high_frequency_factor", model.rope_scaling.high_frequency_factor);
  visit("model", "rope_original_length", model.rope_scaling.original_length);
  visit("model", "trained_length", model.trained_length);
  visit("model", "trained_thetas", model.trained_thetas);

  auto& recipe = config.recipe;
  visit("training", "objective", recipe.objective);
  visit("training", "tokenizer", recipe.tokenizer);
  visit("training", "steps", recipe.optimiser.steps);
  visit("training", "warm_up", recipe.optimiser.warm_up);
  visit("training", "lr", recipe.optimiser.rate);
  visit("training", "last_lr", recipe.optimiser.last_rate);
  visit("training", "beta1", recipe.optimiser.beta1);
  visit("training", "beta2", recipe.optimiser.beta2);
  visit("training", "decay", recipe.optimiser.decay);
  visit("training", "clip", recipe.optimiser.clip);
  visit("training", "batch", recipe.batch);
  visit("training", "accumulate", recipe.accumulate);
  visit("training", "fixed_windows", recipe.fixed_windows);
  visit("training", "eval_every", recipe.eval_every);
  visit("training", "save_every", recipe.save_every);
  visit("training", "seed", recipe.seed);
  visit("training", "dtype", recipe.dtype);
  visit("training", "optimizer", recipe.method);
  visit("training", "schedule", recipe.optimiser.schedule);
  visit("training", "documents", recipe.documents);

  visit("origin", "preset", config.preset);
  visit("origin", "from", config.from);
  visit("origin", "from_fingerprint", config.from_fingerprint);
  visit("origin", "data", config.data.data);
  visit("origin", "valid_data", config.data.valid);
  visit("origin", "test_data", config.data.test);
  visit("origin", "text_key", config.data.text_key);
  visit("origin", "format", config.data.format);
  visit("origin", "splits", config.data.splits);
  visit("origin", "held_out_sample", config.data.sample);
  visit("origin", "repeats_files", config.data.repeats_files);
  visit("origin", "fingerprint", config.fingerprint);
  visit("origin", "device", config.device);
  visit("origin", "threads", config.threads);
}

template <class Value>
ConfigJson setting_as_json(const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    return word_for(value);
  } else {
    return value;
  }
}

/// A file's name may be any bytes, and JSON's strings are Unicode. So one that is not UTF-8 is a list of
/// numbers.
ConfigJson setting_as_json(const std::string& text) {
  if (valid_utf8_prefix(text) == text.size()) return text;
  return std::vector<std::uint8_t>(text.begin(), text.end());
}

ConfigJson setting_as_json(const std::vector<std::string>& texts) {
  ConfigJson list = ConfigJson::array();
  for (const std::string& text : texts) list.push_back(setting_as_json(text));
  return list;
}

ConfigJson setting_as_json(const Formulas& formulas) {
  ConfigJson texts = ConfigJson::object();
  for (const auto& [name, text] : formulas) texts[name] = setting_as_json(text);
  return texts;
}

ConfigJson all_settings(const RunConfig& config) {
  ConfigJson json{{"format_version", run_format_version}};
  each_setting(config, config.is_task(), [&](const char* group, const char* name, const auto& value) {
    json[group][name] = setting_as_json(value);
  });
  return json;
}

template <class Value>
constexpr bool is_list = false;
template <class Entry>
constexpr bool is_list<std::vector<Entry>> = true;

/// The library would convert a fraction or a boolean to a whole number without a word.
template <class Value>
bool holds_setting(const ConfigJson& json) {
  if constexpr (std::is_same_v<Value, bool>) return json.is_boolean();
  if constexpr (std::is_integral_v<Value>) return json.is_number_unsigned();
  if constexpr (std::is_floating_point_v<Value>) return json.is_number();
  if constexpr (is_list<Value>)
    return json.is_array() &&
           std::all_of(json.begin(), json.end(), holds_setting<typename Value::value_type>);
  if constexpr (std::is_same_v<Value, Formulas>)
    return json.is_object() && std::all_of(json.begin(), json.end(), holds_setting<std::string>);
  const auto is_byte = [](const ConfigJson& entry) { return entry.is_number_unsigned() && entry < 256; };
  const bool is_bytes = json.is_array() && !json.empty() && std::all_of(json.begin(), json.end(), is_byte);
  return json.is_string() || (std::is_same_v<Value, std::string> && is_bytes);
}

std::string text_of_setting(const ConfigJson& json) {
  if (json.is_string()) return json;
  const auto bytes = json.get<std::vector<std::uint8_t>>();
  return {bytes.begin(), bytes.end()};
}

RunConfig config_from_json(ConfigJson json) {
  const Index format = json["format_version"];
  upgrade_settings(json, format);
  RunConfig config;
  each_setting(config, json.contains("task"),
               [&]<class Value>(const char* group, const char* name, Value& value) {
                 require(json.contains(group) && json[group].contains(name), "{}.{} is missing", group, name);
                 const ConfigJson& found = json[group][name];
                 require(holds_setting<Value>(found), "{}.{} has the wrong type", group, name);
                 if constexpr (std::is_enum_v<Value>) {
                   const std::optional<Value> choice = choice_named<Value>(found);
                   if (!choice) fail("{}.{} is none of {}", group, name, listed(words_for(value)));
                   value = *choice;
                 } else if constexpr (std::is_same_v<Value, std::string>) {
                   value = text_of_setting(found);
                 } else if constexpr (std::is_same_v<Value, std::vector<std::string>>) {
                   for (const ConfigJson& entry : found) value.push_back(text_of_setting(entry));
                 } else if constexpr (std::is_same_v<Value, Formulas>) {
                   for (const auto& entry : found.items())
                     value[entry.key()] = text_of_setting(entry.value());
                 } else {
                   value = found.get<Value>();
                 }
               });
  config.recipe.model = upgraded_model(config.recipe.model, format);
  config.recipe.check();
  return config;
}

std::string config_text(const ConfigJson& json, int indent = -1) {
  return json.dump(indent, ' ', false, ConfigJson::error_handler_t::replace);
}

}  // namespace

std::string serialised(const RunConfig& config) {
  std::string text = config_text(all_settings(config), 2) + "\n";
  require(text.size() <= most_config_bytes,
          "the run's config.json would be over the limit of {} bytes; name fewer formulas or texts",
          most_config_bytes);
  return text;
}

RunConfig config_of_any_run(const std::string& folder) {
  const std::string path = run_file(folder, run_files::config);
  require(is_folder(folder), "there is no run folder '{}'; {}", folder, advice().name_run);
  require(path_exists(path), "'{}' holds no model: it has no config.json; {}", folder, advice().name_run);
  // Deep values are dropped as they are read: copying one would recurse as far as the file nests.
  const auto shallow = [](int depth, ConfigJson::parse_event_t, const ConfigJson&) { return depth < 8; };
  const ConfigJson json = ConfigJson::parse(read_file(path, most_config_bytes), shallow, false);
  require(json.is_object(), "'{}' is damaged: it is not a JSON object; restore it from a copy", path);
  require(json.contains("format_version") && json["format_version"].is_number_unsigned() &&
              json["format_version"] != 0,
          "'{}' has no format_version, so this is no run; {}", path, advice().import_first);
  require(json["format_version"].get<std::uint64_t>() <= run_format_version,
          "'{}' has format_version {}, and this program reads up to {}; use a newer tacet", path,
          config_text(json["format_version"]), run_format_version);
  try {
    return config_from_json(json);
  } catch (const Error& error) {
    fail("'{}' is damaged: {}", path, error.what());
  } catch (const ConfigJson::exception& error) {
    fail("'{}' is damaged: {}", path, error.what());
  }
}

RunConfig config_of_run(const std::string& folder) {
  if (!former_task_in(folder)) {
    RunConfig config = config_of_any_run(folder);
    if (!config.is_task()) return config;
  }
  fail("'{}' holds no model of a text, but the run of a task", folder);
}

std::shared_ptr<const Tokenizer> tokenizer_of_run(const std::string& folder, const Recipe& recipe) {
  const std::filesystem::path path = run_file(folder, run_files::vocabulary);
  std::shared_ptr<const Tokenizer> tokenizer = load_tokenizer(path.parent_path());
  require(tokenizer->size() + (recipe.model.causal ? 0 : 1) <= recipe.model.vocabulary,
          "'{}' has {} tokens, too many for the {} ids of its config.json; restore the run from a copy",
          path.string(), tokenizer->size(), recipe.model.vocabulary);
  return tokenizer;
}

std::string first_difference(const RunConfig& had, const RunConfig& wanted) {
  ConfigJson before = all_settings(had);
  ConfigJson after = all_settings(wanted);
  for (const char* group : {"task", "training", "model"}) {
    for (const auto& setting : before[group].items()) {
      const ConfigJson& other = after[group][setting.key()];
      if (other != setting.value())
        return fmt::format("{} {}, not {}", setting.key(), config_text(setting.value()), config_text(other));
    }
  }
  return "";
}

}  // namespace tacet::internal
