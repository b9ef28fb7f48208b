#include "engine/partial_sums.h"

#include <span>

#include "engine/launch.h"
#include "kernels/math/rows/reduce.h"

namespace tacet::internal {
namespace {

using kernels::ColumnSums;

/// One level of the tree, for sums of one type. Returns those that are not finished by it.
std::vector<PartialSums> sum_one_level(std::span<const PartialSums> sums) {
  std::vector<PartialSums> unfinished;
  ColumnSums kernel{};
  Index points = 0;
  for (const PartialSums& sum : sums) {
    const Index groups = kernels::ceil_div(sum.rows.size(0), kernels::rows_per_sum);
    const Index width = sum.rows.size(1);
    const bool finishes = groups == 1;
    const Tensor out = finishes ? sum.out : Tensor::empty({groups, width}, sum.out.dtype(), sum.out.device());
    if (!finishes) unfinished.push_back({out, sum.out, sum.factor});
    points += groups * kernels::ceil_div(width, kernels::columns_per_sum);
    kernel.sums[&sum - sums.data()] = {sum.rows.data(), out.data(), sum.rows.size(0),
                                       width,           points,     finishes ? sum.factor : 1};
  }
  const kernels::Grid grid{1, 1, points, 1, kernels::rows_per_sum * kernels::columns_per_sum};
  launch(sums[0].rows.device(), sums[0].rows.dtype(), grid, kernel);
  return unfinished;
}

}  // namespace

void sum_together(std::vector<PartialSums> sums) {
  while (!sums.empty()) {
    std::vector<PartialSums> batch;
    std::vector<PartialSums> later;
    for (const PartialSums& sum : sums) {
      const bool fits = batch.size() < ColumnSums::most_sums && sum.rows.dtype() == sums[0].rows.dtype();
      (fits ? batch : later).push_back(sum);
    }
    for (const PartialSums& sum : sum_one_level(batch)) later.push_back(sum);
    sums = std::move(later);
  }
}

}  // namespace tacet::internal
