#include "apps/check/timing.h"

#include <algorithm>
#include <chrono>

#include "engine/device.h"

namespace tacet::apps {
namespace {

double median_of_rounds(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double time_one_round(Device device, const std::function<void()>& work) {
  const int calls = device == Device::cuda ? 10 : 1;
  synchronize(device);
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) work();
  synchronize(device);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / calls;
}

}  // namespace

std::vector<Timing> time_in_turns(Device device, const std::vector<Prepare>& pieces, Index rounds) {
  std::vector<std::function<void()>> works;
  std::vector<Timing> timings;
  for (const Prepare& prepare : pieces) {
    const std::size_t held_by_others = memory_use(device).now;
    works.push_back(prepare());
    reset_peak_memory(device);
    works.back()();  // before a graph is captured: that sets its blocks aside, as if all were in use at once
    timings.push_back(
        {.peak_mib = static_cast<double>(memory_use(device).peak - held_by_others) / (1 << 20)});
    for (int call = 0; call < 2; ++call) works.back()();
  }
  std::vector<std::vector<double>> times(works.size()), ratios(works.size());
  for (Index round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < works.size(); ++i) {
      times[i].push_back(time_one_round(device, works[i]));
      ratios[i].push_back(times[i].back() / times[0].back());
    }
  }
  for (std::size_t i = 0; i < works.size(); ++i) {
    timings[i].ms = median_of_rounds(times[i]);
    timings[i].best_ms = *std::min_element(times[i].begin(), times[i].end());
    timings[i].ratio = median_of_rounds(ratios[i]);
  }
  return timings;
}

}  // namespace tacet::apps
