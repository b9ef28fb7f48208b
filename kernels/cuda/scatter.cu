// table[ids[i]] += rows[i], with no atomic additions and no sorting, so the sums repeat bit for bit.
//
// Text is skewed: one character can be a sixth of a batch, and a warp that added all its rows one after
// another would keep the card waiting. So there are two levels. The first merges equal ids within each run
// of 256; the second adds what is left to the table, at most one row from each run to any row of the table.
#include "kernels/cuda/entries.h"
#include "kernels/cuda/rows/team.h"

namespace tacet::kernels::TACET_GPU {
namespace {

constexpr int run_length = 256, scatter_warps = 4;
constexpr int scatter_columns = pack_size * warp_lanes;  // of one warp
constexpr int most_owners = 2048;
constexpr std::int32_t no_id = -1;

/// A warp has one job, and one slice of the columns.
struct WarpTask {
  Index job;
  bool first_slice;
  Columns columns;

  TACET_DEVICE explicit WarpTask(Index width) {
    const Index warp = Index{block_index()} * scatter_warps + warp_index();
    const Index slices = ceil_div(width, scatter_columns);
    const Index first = warp % slices * scatter_columns + Index{pack_size} * lane_index();
    job = warp / slices;
    first_slice = warp % slices == 0;
    columns = {first, static_cast<int>(greater(lesser(pack_size, width - first), 0))};
  }
  static Index blocks(Index jobs, Index width) {
    return ceil_div(jobs * ceil_div(width, scatter_columns), scatter_warps);
  }
};

/// Calls visit(i), in order, for each i of the run from `first` whose id passes the test, until it says stop.
template <class Test, class Visit>
TACET_DEVICE void each_match(const std::int32_t* ids, Index count, Index first, Test test, Visit visit) {
  constexpr int loads = run_length / warp_lanes;
  unsigned passed = 0;  // all loads are in flight before the first vote
  TACET_UNROLLED
  for (int load = 0; load < loads; ++load) {
    const Index i = first + Index{load} * warp_lanes + lane_index();
    passed |= test(i < count ? ids[i] : no_id) ? 1U << load : 0;
  }
  if (!any_in_warp(passed != 0)) return;
  TACET_ROLLED
  for (int load = 0; load < loads; ++load) {
    for (unsigned found = ballot((passed >> load & 1) != 0); found != 0; found &= found - 1)
      if (!visit(first + Index{load} * warp_lanes + lowest_set_bit(found))) return;
  }
}

/// A job is one row. The first row of a run to have an id becomes the sum of them all; the others lose it.
struct MergeRuns {
  static constexpr int threads = scatter_warps * warp_lanes, resident_blocks = 8;
  Scatter scatter;
  std::int32_t* merged_ids;  // [count]
  float* merged_rows;        // [count, width]

  TACET_DEVICE void operator()() const {
    const WarpTask task(scatter.width);
    if (task.job >= scatter.count) return;
    const std::int32_t id = scatter.ids[task.job];
    bool is_first = id >= 0 && id < scatter.table_rows;
    Floats total = 0;
    const auto add = [&](Index i) {
      is_first = i >= task.job;
      if (is_first) total += task.columns.load(static_cast<const float*>(scatter.rows) + i * scatter.width);
      return is_first;
    };
    const auto is_same = [id](std::int32_t other) { return other == id; };
    if (is_first) each_match(scatter.ids, scatter.count, task.job / run_length * run_length, is_same, add);
    if (is_first) task.columns.store(merged_rows + task.job * scatter.width, total);
    if (task.first_slice && lane_index() == 0) merged_ids[task.job] = is_first ? id : no_id;
  }
};

/// A job owns the rows of the table that are congruent to its number, and visits the runs in order.
struct AddRuns {
  static constexpr int threads = scatter_warps * warp_lanes, resident_blocks = 8;
  Scatter scatter;

  TACET_DEVICE void operator()() const {
    const WarpTask task(scatter.width);
    const auto is_owned = [&](std::int32_t id) { return id != no_id && id % most_owners == task.job; };
    const auto add = [&](Index i) {
      float* to = static_cast<float*>(scatter.table) + scatter.ids[i] * scatter.width;
      const float* from = static_cast<const float*>(scatter.rows) + i * scatter.width;
      task.columns.store(to, task.columns.load(to) + task.columns.load(from));
      return true;
    };
    for (Index first = 0; first < scatter.count; first += run_length)
      each_match(scatter.ids, scatter.count, first, is_owned, add);
  }
};

}  // namespace

void launch_scatter(const Scatter& scatter, const Queue& queue) {
  if (scatter.count == 0 || scatter.width == 0) return;
  auto* ids = static_cast<std::int32_t*>(queue.scratch(scatter.count * sizeof(std::int32_t)));
  auto* rows = static_cast<float*>(queue.scratch(scatter.count * scatter.width * sizeof(float)));
  launch(queue.stream, MergeRuns{scatter, ids, rows}, WarpTask::blocks(scatter.count, scatter.width));
  Scatter merged = scatter;
  merged.ids = ids;
  merged.rows = rows;
  launch(queue.stream, AddRuns{merged},
         WarpTask::blocks(lesser(scatter.table_rows, most_owners), scatter.width));
}

}  // namespace tacet::kernels::TACET_GPU
