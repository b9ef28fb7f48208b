#include "nn/models/calibration.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <numeric>
#include <span>

#include "engine/check.h"

namespace tacet {
namespace {

/// A row for each token, and a column for each feature.
using Features = Eigen::MatrixXd;

/// By the mean and the spread of the first `fitted` rows. A feature that varies by no more than rounding
/// does, as softmax's mass of 1, becomes 0.
void standardise(Features& features, Index fitted) {
  constexpr double rounding = 1e-5;
  for (auto column : features.colwise()) {
    column.array() -= column.head(fitted).mean();
    const double deviation = column.head(fitted).norm() / std::sqrt(static_cast<double>(fitted));
    column *= deviation > rounding ? 1 / deviation : 0;
  }
}

/// Logistic regression by Newton's method. A standard normal prior on the weights keeps them finite where the
/// classes separate, and a step that would raise the loss is halved.
Eigen::VectorXd fit_probe(const Features& x, const Eigen::ArrayXd& events) {
  const auto loss_of = [&](const Eigen::VectorXd& weights) {
    const Eigen::ArrayXd z = x * weights;
    return (z.max(0) + (-z.abs()).exp().log1p() - events * z).sum() + weights.squaredNorm() / 2;
  };
  Eigen::VectorXd weights = Eigen::VectorXd::Zero(x.cols());
  for (int turn = 0; turn < 50; ++turn) {
    const Eigen::ArrayXd chance = 1 / (1 + (-x * weights).array().exp());
    const Eigen::VectorXd slope = x.transpose() * (chance - events).matrix() + weights;
    Eigen::MatrixXd curvature = x.transpose() * (chance * (1 - chance)).matrix().asDiagonal() * x;
    curvature.diagonal().array() += 1;
    Eigen::VectorXd step = curvature.llt().solve(slope);
    if (step.dot(slope) < 1e-6) break;
    const double before = loss_of(weights);
    while (loss_of(weights - step) > before) step /= 2;
    weights -= step;
  }
  return weights;
}

/// Counts the pairs that are in the right order, and a tie as a half.
double area_under_roc(const Eigen::VectorXd& ranking, std::span<const std::uint8_t> events) {
  std::vector<Index> order(events.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Index i) { return ranking[i]; });
  double pairs = 0;
  double with = 0;
  double without = 0;
  for (auto first = order.begin(); first != order.end();) {
    const auto end =
        std::find_if(first + 1, order.end(), [&](Index i) { return ranking[i] != ranking[*first]; });
    const auto tied_with =
        static_cast<double>(std::count_if(first, end, [&](Index i) { return events[i] != 0; }));
    const double tied_without = static_cast<double>(end - first) - tied_with;
    pairs += tied_with * (without + tied_without / 2);
    with += tied_with;
    without += tied_without;
    first = end;
  }
  return pairs / (with * without);
}

double probe_auroc(const Features& features, const std::vector<std::uint8_t>& events) {
  const Index fitted = features.rows() / 2;
  const Index judged = features.rows() - fitted;
  Features with_intercept = Features::Ones(fitted, features.cols() + 1);
  with_intercept.leftCols(features.cols()) = features.topRows(fitted);
  Eigen::ArrayXd labels(fitted);
  for (Index i = 0; i < fitted; ++i) labels[i] = events[i] != 0 ? 1 : 0;
  const Eigen::VectorXd weights = fit_probe(with_intercept, labels).head(features.cols());
  return area_under_roc(features.bottomRows(judged) * weights, std::span(events).subspan(fitted));
}

}  // namespace

Calibration calibrate(const TokenScores& scores, const std::vector<std::uint8_t>& events) {
  const Index count = scores.size();
  require(std::ssize(events) == count, "calibrate: there are {} events for {} tokens", events.size(), count);
  for (const auto half : {std::span(events).first(count / 2), std::span(events).subspan(count / 2)}) {
    const Index without = std::ranges::count(half, 0);
    require(without > 0 && without < std::ssize(half),
            "a probe needs both outcomes in each half of the {} tokens, and one half has only one; give a "
            "longer text",
            count);
  }
  const Index heads = std::ssize(scores.masses) / count;
  Features features(count, 2 + heads);
  for (Index i = 0; i < count; ++i) {
    features(i, 0) = scores.entropy[i];
    features(i, 1) = scores.top_probability[i];
    for (Index head = 0; head < heads; ++head) features(i, 2 + head) = scores.masses[i * heads + head];
  }
  for (Index head = 0; head < heads; ++head) {
    if (features.col(2 + head).array().isNaN().all()) features.col(2 + head).setZero();  // it has no weights
  }
  require(features.allFinite(), "calibrate: some of the model's outputs are not finite");
  standardise(features, count / 2);
  return {probe_auroc(features.leftCols(2), events), probe_auroc(features.rightCols(heads), events),
          probe_auroc(features, events)};
}

Calibration calibrate(const TokenScores& scores) {
  std::vector<std::uint8_t> wrong;
  wrong.reserve(scores.correct.size());
  for (const std::uint8_t correct : scores.correct) wrong.push_back(correct != 0 ? 0 : 1);
  return calibrate(scores, wrong);
}

}  // namespace tacet
