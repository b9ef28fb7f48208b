#include "nn/runs/migration.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ops/attention/core/catalogue.h"
#include "ops/formula/weights/attend.h"

namespace tacet::internal {
namespace {

bool reads_order(const Variant& variant) {
  using namespace formula;
  if (!base_of(variant).formula) return false;
  const Formula& read = base_of(variant).formula->formula;
  return read.reads(query_place) || read.reads(key_place) || read.reads(lag) || read.uses(Op::before) ||
         read.uses(Op::after) || read.uses(Op::cumsum);
}

}  // namespace

const nlohmann::ordered_json& implied_settings() {
  using Json = nlohmann::ordered_json;
  static const Json implied{
      {"model",
       {{"formulas", Json::object()},
        {"norm", "layer"},
        {"norm_epsilon", 1e-5},
        {"mlp", "gelu"},
        {"mlp_width", 0U},
        {"head_width", 0U},
        {"qk_norm", false},
        {"rope_theta", 10000.0},
        {"windows", Json::array()},
        {"out_bias", true},
        {"rope_factor", 1.0},
        {"rope_low_frequency_factor", 1.0},
        {"rope_high_frequency_factor", 4.0},
        {"rope_original_length", 8192U},
        {"trained_length", 0U},
        {"trained_thetas", Json::array()}}},
      {"training", {{"optimizer", "adamw"}, {"schedule", "cosine"}, {"documents", "joined"}}},
      {"origin",
       {{"dropout_hash", 1U},
        {"more_data", Json::array()},
        {"from_fingerprint", ""},
        {"valid_data", Json::array()},
        {"test_data", Json::array()},
        {"text_key", ""},
        {"format", "auto"},
        {"splits", "names"},
        {"held_out_sample", "first"},
        {"repeats_files", true}}}};
  return implied;
}

DataFormat format_of_reader(const nlohmann::ordered_json* reader) {
  return reader != nullptr && *reader == 2 ? DataFormat::by_extension : DataFormat::text;
}

ModelConfig with_inferred_positions(ModelConfig model) {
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
