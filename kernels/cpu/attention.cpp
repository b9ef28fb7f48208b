#include "kernels/cpu/attention.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/targets.h"
#include "kernels/cpu/threads.h"
#include "kernels/math/formula/program.h"

namespace tacet::kernels {
namespace {

/// `heads` independent jobs. When they are fewer than the threads, each is cut into interleaved parts.
struct Crew {
  int workers;
  Index parts;
  std::size_t bytes;
  char* memory;

  Crew(const ThreadPool& pool, const Attention& call, Index heads, const Scratch& scratch) {
    const CpuTarget& target = cpu_target(call.dtype);
    const Index tiles = ceil_div(call.queries, target.query_tile);
    workers = pool.threads_for(call.batch * call.heads * tiles * call.keys * call.width, heads * tiles);
    parts = heads % workers == 0 || heads >= Index{4} * workers
                ? 1
                : std::min(tiles, ceil_div(Index{2} * workers, heads));
    bytes = target.attention_scratch(call);
    memory = static_cast<char*>(scratch(bytes * workers));
  }
  void* scratch_of(int worker) const { return memory + bytes * worker; }
};

/// A gradient [B, heads, rows, width] to which every part contributes. A lone part writes it in place.
/// Several write wide copies of their own, which are then added in order.
class SharedSum {
 public:
  template <class Element>
  SharedSum(const Attention& call, const RowsOf<Element>& sum, Index heads, Index rows, Index width,
            Index parts, const Scratch& scratch)
      : sum_{sum.data, sum.b_stride, sum.h_stride, sum.t_stride},
        dtype_(std::is_same_v<RowsOf<Element>, Rows> ? call.dtype : wide(call.dtype)),
        grid_{call.batch, heads, rows},
        width_(width) {
    for (Index part = 0; sum && parts > 1 && part < parts; ++part) {
      void* copy = scratch(grid_.size() * width * size_of(wide(dtype_)));
      copies_.push_back({copy, heads * rows * width, rows * width, width});
    }
  }
  const WideRows& of(Index part) const { return copies_.empty() ? sum_ : copies_[part]; }

  void gather() const {
    if (copies_.empty()) return;
    if (dtype_ == DType::f64) return gather_as<double>();
    if (dtype_ == DType::f32) return gather_as<float>();
    gather_as<Bf16>();
  }

 private:
  template <class Data>
  void gather_as() const {
    for (Index flat = 0; flat < grid_.size(); ++flat) {
      const At at = grid_.at(flat);
      Wide<Data>* total = RowAccess<Data>::row(copies_[0], at);
      for (std::size_t part = 1; part < copies_.size(); ++part) {
        const Wide<Data>* more = RowAccess<Data>::row(copies_[part], at);
        for (Index c = 0; c < width_; ++c) total[c] += more[c];
      }
      Data* to = static_cast<Data*>(sum_.data) + sum_.offset(at);
      for (Index c = 0; c < width_; ++c) to[c] = Data(total[c]);
    }
  }

  WideRows sum_;
  DType dtype_;
  std::vector<WideRows> copies_;
  Grid grid_;
  Index width_;
};

}  // namespace

void cpu_attend(ThreadPool& pool, const Attention& call, const Scratch& scratch) {
  const Crew crew(pool, call, call.batch * call.heads, scratch);
  pool.share_out(call.batch * call.heads * crew.parts, crew.workers, [&](Index piece, int worker) {
    const Index head = piece / crew.parts;
    cpu_target(call.dtype)
        .attend(call, head / call.heads, head % call.heads, piece % crew.parts, crew.parts,
                crew.scratch_of(worker));
  });
}

void cpu_attend_backward(ThreadPool& pool, const Attention& call, const AttentionGradients& gradients,
                         const Scratch& scratch) {
  const Crew crew(pool, call, call.batch * call.key_heads, scratch);
  const SharedSum dk(call, gradients.dk, call.key_heads, call.keys, call.width, crew.parts, scratch);
  const SharedSum dv(call, gradients.dv, call.key_heads, call.keys, call.value_width, crew.parts, scratch);
  const Index key_values = call.program != nullptr ? std::ssize(call.program->d_key_values) : 1;
  const Index lag_values = call.program != nullptr ? std::ssize(call.program->d_lag_values) : 0;
  const SharedSum d_key(call, gradients.d_key_value, call.heads, call.keys, key_values, crew.parts, scratch);
  const SharedSum d_lag(call, gradients.d_lag_values, call.heads, lag_values,
                        formula::lag_entries(call.queries, call.keys), crew.parts, scratch);
  pool.share_out(call.batch * call.key_heads * crew.parts, crew.workers, [&](Index piece, int worker) {
    const Index head = piece / crew.parts, part = piece % crew.parts;
    const BackwardPiece own{head / call.key_heads, head % call.key_heads, part,           crew.parts,
                            dk.of(part),           dv.of(part),           d_key.of(part), d_lag.of(part)};
    cpu_target(call.dtype).attend_backward(call, gradients, own, crew.scratch_of(worker));
  });
  for (const SharedSum* sum : {&dk, &dv, &d_key, &d_lag}) sum->gather();
}

}  // namespace tacet::kernels
