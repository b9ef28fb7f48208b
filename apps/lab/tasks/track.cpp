// `track`: one attention layer predicts the next noisy measurement of a spiral. A Kalman filter that knows
// the spiral's law sets the mark.
#include "apps/lab/tasks/fit.h"
#include "apps/lab/tasks/spiral.h"
#include "apps/report/plot.h"
#include "nn/layers/learned_attention.h"
#include "ops/attention/core/catalogue.h"
#include "ops/closure.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

constexpr Index tracker_heads = 2, tracker_head_width = 4;

Recipe track_recipe(const TrainFlags&) {
  const ModelConfig sizes{.vocabulary = 1,  // it reads numbers, not tokens
                          .length = Spiral::length - 1,
                          .heads = tracker_heads,
                          .width = tracker_heads * tracker_head_width};
  Recipe recipe = one_layer_recipe(sizes, 1500, 16, 1e-2, 0);
  recipe.optimiser.last_rate = 0;
  recipe.optimiser.clip = 1;
  return recipe;
}

void check_track(const RunConfig& config) {
  const double outliers = config.task.outliers;
  require(outliers >= 0 && outliers <= 1, "--outliers is a share, from 0 to 1, not {}", outliers);
  const Variant variant = config.recipe.model.variants()[0];
  require(!internal::part_that(&internal::Part::reads_future, variant),
          "the task track cannot use '{}': it reads the very measurement that it should predict; "
          "morlet is the causal filter",
          variant.name());
  require(!variant.sets("dynamics", "fixed"),
          "on the task track afa has to learn its dynamics; drop dynamics=fixed");
  for (const auto& entry : internal::learned_tensors(variant, {tracker_heads, tracker_head_width, 1})) {
    require(entry.second.source != internal::LearnedTensor::Source::embedding,
            "the task track cannot use '{}': it reads measurements, so it has no token ids for an embedding",
            variant.name());
  }
}

/// AFA must learn its dynamics here, and starts knowing nothing of them.
LearnedAttention tracking_attention(Parameters& parameters, Variant variant) {
  LearnedAttention::Config config{.heads = tracker_heads,
                                  .head_width = tracker_head_width,
                                  .length = Spiral::length - 1,
                                  .token_width = 2};
  if (variant.has("afa")) {
    variant = variant.with("dynamics", "learned");
    config.starts = {{"mu", start_constant(-4)},       {"process", start_constant(-2)},
                     {"key_noise", start_constant(0)}, {"query_noise", start_constant(0)},
                     {"nu", start_constant(2)},        {"beta", start_constant(0.5)},
                     {"omega", start_normal(0.1)}};
  }
  return {parameters, "attention.", variant, config};
}

struct SpiralBatch {
  std::vector<Spiral> spirals;
  /// `shown` and `next`, [B, T, 2]: the measurements shown, and those one unit later; and `time`, [B, T], if
  /// the times are irregular.
  NamedTensors tensors;

  SpiralBatch(const internal::TaskSettings& options, Random& random, Index count) {
    std::vector<float> now, later, times;
    for (Index n = 0; n < count; ++n) {
      const Spiral& spiral = spirals.emplace_back(random, options);
      for (const Index t : spiral.shown) {
        for (const double x : spiral.measurements[t]) now.push_back(static_cast<float>(x));
        for (const double x : spiral.measurements[t + 1]) later.push_back(static_cast<float>(x));
        times.push_back(static_cast<float>(t));
      }
    }
    const auto length = static_cast<Index>(spirals[0].shown.size());
    tensors = {{"shown", Tensor::from(now, {count, length, 2})},
               {"next", Tensor::from(later, {count, length, 2})}};
    if (options.irregular) tensors["time"] = Tensor::from(times, {count, length});
  }
};

/// Sequence n of [B, T, 2].
std::vector<Point> points_of(const Tensor& batch, Index n) {
  const std::vector<double> values = slice(batch, 0, n, 1).values();
  std::vector<Point> points;
  for (std::size_t i = 0; i < values.size(); i += 2) points.emplace_back(values[i], values[i + 1]);
  return points;
}

Figure draw_trajectory(const Spiral& spiral, const std::string& name, const std::vector<Point>& predictions) {
  const auto series = [](const std::string& label, const std::vector<Point>& points, Series::Mark mark) {
    Series made{.name = label, .mark = mark};
    for (const Point& point : points) {
      made.x.push_back(point[0]);
      made.y.push_back(point[1]);
    }
    return made;
  };
  std::vector<Point> seen;
  for (const Index t : spiral.shown) seen.push_back(spiral.measurements[t]);
  Palette palette;
  return draw(LinePlot{"A test trajectory: " + name,
                       "x₁",
                       "x₂",
                       {series("true state", spiral.states, Series::Mark::line),
                        series("measurements", seen, Series::Mark::dots),
                        series("Kalman filter", spiral.kalman_predictions(), Series::Mark::line),
                        series("attention", predictions, Series::Mark::line)}},
              palette);
}

TestResult judge_predictions(const SpiralBatch& batch, const Tensor& predictions, const std::string& name) {
  const auto count = static_cast<double>(batch.spirals.size());
  double error = 0, kalman = 0, advanced = 0;
  for (Index n = 0; n < std::ssize(batch.spirals); ++n) {
    const Spiral& spiral = batch.spirals[n];
    error += spiral.error_of(points_of(predictions, n)) / count;
    kalman += spiral.error_of(spiral.kalman_predictions()) / count;
    advanced += spiral.error_of(spiral.last_measurements_advanced()) / count;
  }
  return {{{"error", error},
           {"kalman_error", kalman},
           {"error_ratio", error / kalman},
           {"advanced_error", advanced}},
          draw_trajectory(batch.spirals[0], name, points_of(predictions, 0))};
}

Json run_track(const TaskRun& run) {
  const Recipe& recipe = run.config.recipe;
  const internal::TaskSettings& options = run.config.task;
  constexpr Index width = tracker_heads * tracker_head_width;
  Parameters parameters;
  const nn::Linear project(parameters, "qkv", 2, 3 * width);
  const nn::Linear read_out(parameters, "read_out", width, 2);
  const LearnedAttention attention = tracking_attention(parameters, recipe.model.variants()[0]);
  parameters.initialise(recipe.seed, run.config.device);

  const auto predict = [&](const StepInputs& spirals) {
    const Tensor x = spirals.batch.at("shown") / 10;
    const std::vector<Tensor> heads = split_heads(project(x), {tracker_heads, tracker_heads, tracker_heads});
    AttentionInputs inputs{.q = heads[0], .k = heads[1], .v = heads[2]};
    if (options.irregular) inputs.time = spirals.batch.at("time");
    if (internal::part_that(&internal::Part::reads_presence, attention.variant()))
      inputs.presence = reshape(presence(x, attention.variant().number("floor")), {x.size(0), -1});
    return 10 * read_out(merge_heads(attention(inputs, {}, spirals.step, x)));
  };
  const auto draw = [&](Random& random, Index) { return SpiralBatch(options, random, recipe.batch).tensors; };
  const auto loss = [&](const StepInputs& spirals) {
    return 2 * mean(square(predict(spirals) - spirals.batch.at("next")));  // summed over the two coordinates
  };
  const auto test = [&] {
    Random random = Random(recipe.seed).fork("test");
    const SpiralBatch batch(options, random, 200);
    return judge_predictions(batch, predict(test_inputs(run.config, batch.tensors)), recipe.model.attention);
  };
  return fit_task(run, parameters, {draw, loss, test});
}

}  // namespace

Task track_task() {
  const Metric error{.name = "error",
                     .better = Metric::Better::lower,
                     .meaning = "the squared error of each run's last weights on fresh test sequences"};
  return {.name = "track",
          .summary = "predict a noisy spiral, against a Kalman filter; takes --outliers and --irregular",
          .flags = {"--outliers", "--irregular"},
          .metrics = {error, {"kalman_error"}, {"error_ratio", Metric::Better::lower}, {"advanced_error"}},
          .recipe = track_recipe,
          .check = check_track,
          .run = run_track};
}

}  // namespace tacet::apps
