#include "kernels/backend.h"

#include <cstdlib>
#include <cstring>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/system.h"
#include "kernels/cpu/targets.h"
#include "kernels/cpu/threads.h"

namespace tacet::kernels {
namespace {

/// Each thread owns the table rows that are congruent to its number, and visits the ids in order.
template <class Real>
void scatter_rows(ThreadPool& pool, const Scatter& s) {
  const int workers = pool.threads_for(s.count * s.width, s.table_rows);
  pool.share_out(workers, workers, [&](Index owner, int) {
    for (Index i = 0; i < s.count; ++i) {
      const Index id = s.ids[i];
      if (id < 0 || id >= s.table_rows || id % workers != owner) continue;
      const Real* from = static_cast<const Real*>(s.rows) + i * s.width;
      Real* to = static_cast<Real*>(s.table) + id * s.width;
#pragma omp simd
      for (Index c = 0; c < s.width; ++c) to[c] += from[c];
    }
  });
}

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(std::shared_ptr<ThreadPool> pool) : pool_(std::move(pool)) {}

  std::string describe() const override {
    return processor_name() + ", " + cpu_target(DType::f32).name + ", " + std::to_string(pool_->threads()) +
           (pool_->threads() == 1 ? " thread" : " threads");
  }
  std::size_t total_memory() const override { return memory_; }
  bool multiplies_bf16() const override { return has_fast_bf16_pairs() || prefers_onednn(); }

  void* allocate(std::size_t bytes) override {
    constexpr Index huge_page = 2 << 20;
    const Index alignment = bytes >= huge_page ? huge_page : 256;
    void* block = std::aligned_alloc(alignment, round_up(static_cast<Index>(bytes), alignment));
    if (block != nullptr && alignment == huge_page) ask_for_huge_pages(block, bytes);
    return block;
  }
  void release(void* block) override { std::free(block); }
  void upload(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }
  void synchronize() override {}

  void run_rows(const void* tag, const void* kernel, DType dtype, const Grid& grid) override {
    const Index points = grid.size();
    const int workers = pool_->threads_for(points * grid.work, points);
    pool_->share_out(workers, workers, [&](Index piece, int) {
      cpu_target(dtype).run_rows(tag, kernel, dtype, grid, points * piece / workers,
                                 points * (piece + 1) / workers);
    });
  }
  void matmul(const Matmul& product, const Scratch& scratch) override {
    cpu_matmul(*pool_, product, scratch);
  }
  void scatter(const Scatter& s, const Scratch&) override {
    if (s.dtype == DType::f64) {
      scatter_rows<double>(*pool_, s);
    } else {
      scatter_rows<float>(*pool_, s);
    }
  }
  void attend(const Attention& call, const Scratch& scratch) override { cpu_attend(*pool_, call, scratch); }
  void attend_backward(const Attention& call, const AttentionGradients& gradients,
                       const Scratch& scratch) override {
    cpu_attend_backward(*pool_, call, gradients, scratch);
  }
  bool delta_rule_in_chunks(const DeltaRule& rule, const DeltaGradients* gradients,
                            const Scratch& scratch) override {
    if (rule.length < 4) return false;  // as in decoding: most of a chunk's work would be on its filling
    const CpuTarget& target = cpu_target(rule.dtype);
    const auto pass = [&](At head, void* memory) {
      return gradients != nullptr ? target.delta_backward(rule, *gradients, head, memory)
                                  : target.delta_forward(rule, head, memory);
    };
    const Index heads = rule.batch * rule.heads;
    const int workers =
        pool_->threads_for(heads * rule.length * rule.key_width * rule.value_width / 4, heads);
    const std::size_t bytes = pass({}, nullptr);
    char* memory = static_cast<char*>(scratch(bytes * workers));
    pool_->share_out(heads, workers, [&](Index head, int worker) {
      pass({head / rule.heads, head % rule.heads}, memory + bytes * worker);
    });
    return true;
  }

 private:
  std::shared_ptr<ThreadPool> pool_;
  std::size_t memory_ = usable_memory();
};

}  // namespace

std::shared_ptr<Backend> open_cpu(std::shared_ptr<ThreadPool> pool) {
  require_known_cpu_limit();
  return std::make_shared<CpuBackend>(std::move(pool));
}

}  // namespace tacet::kernels
