// `tacet bench`: how long attention, a training step and decoding take, and how much memory.
#include <cmath>
#include <nlohmann/json.hpp>

#include "apps/check/first_use.h"
#include "apps/check/workloads.h"
#include "apps/cli/flag_values.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "engine/device.h"
#include "nn/train/presets.h"

namespace tacet::apps {
namespace {

using internal::TrialSizes;

/// A name from tests/peers/peer_bench.py, or B,H,T,D.
TrialSizes read_bench_shape(const std::string& text) {
  struct NamedShape {
    std::string name, sizes;
  };
  const std::vector<NamedShape> named{{"char", "64,6,256,64"},    {"cpu", "4,4,1024,64"},
                                      {"gpt2", "16,12,1024,64"},  {"long128", "2,16,8192,128"},
                                      {"long64", "4,16,4096,64"}, {"paper", "64,4,256,16"},
                                      {"paper1k", "16,4,1024,16"}};
  const NamedShape* found = find_entry(named, text);
  std::vector<Index> sizes;
  for (const std::string& piece : split(found != nullptr ? found->sizes : text, ','))
    sizes.push_back(number_in<Index>(piece).value_or(0));
  require(sizes.size() == 4 && std::ranges::min(sizes) > 0 && std::ranges::max(sizes) < 100'000'000,
          "--shape cannot be '{}'; give B,H,T,D as four whole numbers above 0, or one of {}", text,
          listed(names_of(named)));
  return {sizes[0], sizes[1], sizes[1], sizes[2], sizes[2], sizes[3]};
}

Json timing_row(const std::string& attention, const Timing& timing) {
  return {{"attention", attention},
          {"ms", timing.ms},
          {"best_ms", timing.best_ms},
          {"ratio", timing.ratio},
          {"peak_mib", timing.peak_mib}};
}

std::string format_bench_rows(const Json& rows) {
  std::vector<std::vector<std::string>> cells(1);
  for (const auto& column : rows[0].items()) cells[0].push_back(column.key());
  for (const Json& row : rows) {
    cells.emplace_back();
    for (const Json& cell : row) {
      const double number = cell.is_number() ? cell.get<double>() : 0;
      const int decimals = cell.is_number_integer() ? 0 : number < 10 ? 3 : 1;
      const std::string figure = std::isnan(number) ? "-" : fmt::format("{:.{}f}", number, decimals);
      cells.back().push_back(cell.is_string() ? cell.get<std::string>() : figure);
    }
  }
  return format_table(cells);
}

class BenchCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"WHAT",
             &what_,
             "One attention call, forward and backward; a training step; decoding; or a large matrix product",
             {"attention", "step", "sample", "peak"}},
            {"--attention", &names_, "The variants, timed in turns (sm)"},
            {"--shape", &shape_, "attention: B,H,T,D or a name such as paper (cpu; gpt2 on a GPU)"},
            {"--silent", &silent_, "attention: the share of tiles with no score above zero (0)"},
            {"--preset", &preset_, "step, sample: the model (modern; char for sample)"},
            {"--layers", &layers_, "step, sample: instead of the preset's"},
            {"--heads", &heads_, "step, sample: instead of the preset's"},
            {"--width", &width_, "step, sample: instead of the preset's"},
            {"--length", &length_, "step, sample: instead of the preset's"},
            {"--batch", &batch_, "step: instead of the preset's"},
            {"--kv-heads", &key_heads_, "Key heads (as many as query heads)"},
            {"--window", &window_, "Keep only the keys less than N places away (0: all)"},
            {"--bidirectional", &bidirectional_, "attention, step: let queries see later keys too"},
            {"--plain", &plain_, "attention, step: time the reference, which builds the whole weight matrix"},
            {"--dtype", &dtype_, "The type of the data (f32; bf16 on a GPU)", {"f32", "bf16"}},
            {"--rounds", &rounds_, "How many timings the median is taken from (7)"}};
  }

  Json run(const Context& context) override {
    check_flags();
    const bool narrow = dtype_ ? *dtype_ == "bf16" : default_dtype(context.device) == DType::bf16;
    on_ = {context.device, narrow ? DType::bf16 : DType::f32, context.seed};
    const Json rows = what_ == "attention" ? attention()
                      : what_ == "step"    ? step()
                      : what_ == "sample"  ? sample()
                                           : peak();
    context.print(
        fmt::format("{}, {}, on {}\n{}", subject_, on_.dtype, describe(on_.device), format_bench_rows(rows)));
    Json result = rows[0];
    result.update({{"work", subject_},
                   {"device", to_string(on_.device)},
                   {"hardware", describe(on_.device)},
                   {"dtype", to_string(on_.dtype)},
                   {"rows", rows}});
    return result;
  }

 private:
  /// A flag that would be ignored is refused, so that nobody reports a figure for work that was not done.
  void check_flags() const {
    const auto only_for = [&](bool given, const char* flags, const std::vector<std::string>& users) {
      require(!given || std::count(users.begin(), users.end(), what_) > 0,
              "`bench {}` does not take {}; that is for {}", what_, flags, listed(users, " and "));
    };
    only_for(shape_ || silent_, "--shape or --silent", {"attention"});
    only_for(preset_ || layers_ || heads_ || width_ || length_, "a preset or its sizes", {"step", "sample"});
    only_for(batch_.has_value(), "--batch", {"step"});
    only_for(plain_ || bidirectional_, "--plain or --bidirectional", {"attention", "step"});
    require(what_ != "peak" || (!key_heads_ && window_ == 0),
            "`bench peak` times no attention; leave out --kv-heads and --window");
    require(rounds_ >= 1 && rounds_ <= 100000, "--rounds must be from 1 to 100000, not {}", rounds_);
    require(silent_.value_or(0) >= 0 && silent_.value_or(0) <= 1, "--silent is a share; give 0 to 1");
    require(batch_.value_or(1) >= 1 && key_heads_.value_or(1) >= 1,
            "--batch and --kv-heads must be 1 or more");
  }

  std::vector<Timing> time_each(const std::function<Work(const std::string& name)>& make) const {
    std::vector<Prepare> pieces;
    for (const std::string& name : names_) pieces.emplace_back([&] { return make(name); });
    return time_in_turns(on_.device, pieces, rounds_);
  }

  Json attention() {
    TrialSizes sizes = read_bench_shape(shape_.value_or(on_.device == Device::cpu ? "cpu" : "gpt2"));
    sizes.key_heads = key_heads_.value_or(sizes.heads);
    const AttentionWorkload load{sizes, {!bidirectional_, window_, {}, plain_}, silent_.value_or(0)};
    subject_ = fmt::format("{} attention at {}, forward and backward", plain_ ? "plain" : "fused",
                           Shape{sizes.batch, sizes.heads, sizes.keys, sizes.width});
    for (const std::string& name : names_)
      require_right_kernels(
          on_.device,
          {.dtype = on_.dtype, .variants = {Variant(name)}, .head_width = sizes.width, .heads = sizes.heads});
    const auto timed = [&](bool with_backward) {
      return time_each(
          [&](const std::string& name) { return attention_work(Variant(name), load, with_backward, on_); });
    };
    const std::vector<Timing> both = timed(true), forward = timed(false);
    Json rows;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      rows.push_back(timing_row(names_[i], both[i]));
      rows.back()["forward_ms"] = forward[i].ms;
      rows.back()["gflops"] = load.flop(Variant(names_[i])) / both[i].ms / 1e6;
    }
    return rows;
  }

  ModelConfig model(const Preset& preset, const std::string& attention) const {
    ModelConfig config = preset.recipe.model;
    config.vocabulary = preset.usual_vocabulary;
    config.layers = layers_.value_or(config.layers);
    config.heads = heads_.value_or(config.heads);
    config.width = width_.value_or(config.width);
    config.length = length_.value_or(config.length);
    config.kv_heads = key_heads_.value_or(0);
    config.window = window_;
    config.attention = attention;
    config.causal = !bidirectional_;
    return config;
  }

  void require_right_models(const Preset& preset, bool trains) const {
    for (const std::string& name : names_)
      require_right_kernels(on_.device, use_of_model(model(preset, name), on_.dtype, trains));
  }

  Json step() {
    const Preset& preset = preset_ ? find_preset(*preset_) : presets().front();
    require_right_models(preset, true);
    const Index batch = batch_.value_or(preset.recipe.batch), length = model(preset, "").length;
    subject_ = fmt::format("a {}training step of {}, {} sequences of {}", plain_ ? "plain " : "", preset.name,
                           batch, length);
    const std::vector<Timing> timings = time_each([&](const std::string& name) {
      return step_work(model(preset, name), batch, preset.recipe.method, plain_, on_);
    });
    Json rows;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      rows.push_back(timing_row(names_[i], timings[i]));
      rows.back()["tokens_per_s"] = static_cast<double>(batch * length) / timings[i].ms * 1e3;
    }
    return rows;
  }

  Json sample() {
    const Preset& preset = find_preset(preset_.value_or("char"));
    require_right_models(preset, false);
    const ModelConfig sizes = model(preset, "");
    subject_ = fmt::format("each of tokens {} to {} of {}", sizes.length / 2, sizes.length - 1, preset.name);
    std::vector<Prepare> pieces;
    for (const std::string& name : names_) {
      for (const bool cached : {true, false})
        pieces.emplace_back([&, cached] { return decoding_work(model(preset, name), cached, on_); });
    }
    const std::vector<Timing> timings = time_in_turns(on_.device, pieces, rounds_);
    Json rows;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      const double ms = timings[2 * i].ms / static_cast<double>(tokens_decoded(sizes, true));
      const double recomputed = timings[2 * i + 1].ms / static_cast<double>(tokens_decoded(sizes, false));
      const Index full = bytes_cached(model(preset, names_[i]), sizes.length, on_);
      const Index growth = full - bytes_cached(model(preset, names_[i]), sizes.length / 2, on_);
      rows.push_back({{"attention", names_[i]},
                      {"ms", ms},
                      {"recomputed_ms", recomputed},
                      {"speedup", recomputed / ms},
                      {"peak_mib", timings[2 * i].peak_mib},
                      {"cache_kib", static_cast<double>(full) / 1024},
                      {"bytes_per_token", growth / tokens_decoded(sizes, true)},
                      {"tokens_per_s", 1e3 / ms}});
    }
    return rows;
  }

  Json peak() {
    const Index side = on_.device == Device::cpu ? 1536 : 8192;
    subject_ = fmt::format("a product of two {} matrices", Shape{side, side});
    const Timing timing = time_in_turns(on_.device, {[&] { return product_work(side, on_); }}, rounds_)[0];
    const auto flop = static_cast<double>(2 * side * side * side);
    return Json::array({{{"ms", timing.ms},
                         {"peak_mib", timing.peak_mib},
                         {"gflops", flop / timing.ms / 1e6},
                         {"best_gflops", flop / timing.best_ms / 1e6}}});
  }

  std::string what_, subject_;
  std::vector<std::string> names_{"sm"};
  std::optional<std::string> shape_, preset_, dtype_;
  std::optional<Index> layers_, heads_, width_, length_, batch_, key_heads_;
  std::optional<double> silent_;
  Index window_ = 0, rounds_ = 7;
  bool bidirectional_ = false, plain_ = false;
  Placement on_{};
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace tacet::apps
