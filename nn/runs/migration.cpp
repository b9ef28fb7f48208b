#include "nn/runs/migration.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "nn/runs/run_folder.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/weights/attend.h"

namespace tacet::internal {
namespace {

using ConfigJson = nlohmann::ordered_json;

bool reads_order(const Variant& variant) {
  using namespace formula;
  if (!base_of(variant).formula) return false;
  const Formula& read = base_of(variant).formula->formula;
  return read.reads(query_place) || read.reads(key_place) || read.reads(lag) || read.uses(Op::before) ||
         read.uses(Op::after) || read.uses(Op::cumsum);
}

/// A setting that a run of format 1 or 2 lacks had this value there.
ConfigJson implied_settings() {
  return {{"model",
           {{"formulas", ConfigJson::object()},
            {"norm", "layer"},
            {"norm_epsilon", 1e-5},
            {"mlp", "gelu"},
            {"mlp_width", 0U},
            {"head_width", 0U},
            {"qk_norm", false},
            {"rope_theta", 10000.0},
            {"windows", ConfigJson::array()},
            {"out_bias", true},
            {"rope_factor", 1.0},
            {"rope_low_frequency_factor", 1.0},
            {"rope_high_frequency_factor", 4.0},
            {"rope_original_length", 8192U},
            {"trained_length", 0U},
            {"trained_thetas", ConfigJson::array()}}},
          {"training", {{"optimizer", "adamw"}, {"schedule", "cosine"}, {"documents", "joined"}}},
          {"origin",
           {{"more_data", ConfigJson::array()},
            {"from_fingerprint", ""},
            {"valid_data", ConfigJson::array()},
            {"test_data", ConfigJson::array()},
            {"text_key", ""},
            {"splits", "names"},
            {"held_out_sample", "first"},
            {"repeats_files", true}}}};
}

/// Reads "--task track --lr 0.01 --define 'mine: s / n' --irregular".
void read_task_flags(std::string text, FormerTask& task) {
  text += " --";
  for (std::size_t start = 0; start + 2 < text.size();) {
    const std::size_t gap = text.find(' ', start);
    const std::string flag = text.substr(start, gap - start);
    const std::size_t end = flag == "--define" ? text.find("' --", gap) + 1 : text.find(" --", gap);
    if (end < gap) return;  // a quotation mark is missing
    const std::string value = end > gap ? text.substr(gap + 1, end - gap - 1) : "";
    if (const std::size_t colon = value.find(": "); flag == "--define" && colon != std::string::npos) {
      task.formulas[value.substr(1, colon - 1)] = value.substr(colon + 2, value.size() - colon - 3);
    } else {
      task.flags[flag] = value;
    }
    start = end + 1;
  }
}

}  // namespace

void upgrade_settings(ConfigJson& config, Index format) {
  if (format < 3) {
    ConfigJson complete = implied_settings();
    complete.merge_patch(config);
    config = complete;
    // Until `reader` became 2, every file was taken for text.
    config["origin"]["format"] = config["origin"]["reader"] == 2 ? "auto" : "text";
  }
  if (format < 4) {
    ConfigJson& origin = config.at("origin");
    ConfigJson paths = origin.at("more_data");
    if (origin.at("data") != "") paths.insert(paths.begin(), origin["data"]);
    origin["data"] = paths;
  }
}

std::optional<FormerTask> former_task_in(const std::string& folder) {
  const std::string weights = run_file(folder, run_files::latest);
  if (!path_exists(weights) || path_exists(run_file(folder, run_files::config))) return {};
  Metadata metadata;
  try {
    metadata = load_metadata(weights);
  } catch (const Error&) {
    return {};  // another program's file
  }
  if (!metadata.contains("task")) return {};
  FormerTask task{.format = metadata["format_version"] == "3" ? 3 : 2,
                  .device = metadata["device"] == "cuda" ? Device::cuda : Device::cpu,
                  .threads = std::strtoll(metadata["threads"].c_str(), nullptr, 10)};
  read_task_flags(metadata["task"], task);
  return task;
}

ModelConfig upgraded_model(ModelConfig model, Index format) {
  if (format >= 3) return model;
  using Positions = ModelConfig::Positions;
  const std::vector<Variant> today = model.variants();
  if (std::ranges::none_of(today, reads_order)) return model;

  const auto had_own_positions = [](const Variant& variant) {
    return reads_order(variant) || part_that(&Part::rotates, variant) != nullptr;
  };
  if (model.positions == Positions::as_needed && std::ranges::all_of(today, had_own_positions))
    model.positions = Positions::none;
  if (model.positions != Positions::rope) return model;
  // A name that has `rope` in it keeps that, whatever stands here.
  for (const Variant& variant : today)
    model.trained_thetas.push_back(variant.has("rope") && !reads_order(variant) ? variant.number("theta")
                                                                                : 0);
  return model;
}

}  // namespace tacet::internal
