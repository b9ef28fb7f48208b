// The entry points of kernels/cpu/simd/, which is compiled once for each instruction set.
#pragma once

#include <cstddef>
#include <string_view>

#include "kernels/backend.h"

namespace tacet::kernels {

/// One worker's share of a backward pass: the query tiles part, part + parts, … of one key head.
struct BackwardPiece {
  Index b, key_head, part, parts;
  // Where this part's sums go, laid out as in AttentionGradients. One of several parts leaves dk and dv wide.
  WideRows dk, dv, d_key_value, d_lag_values;
};

/// The working memory that CpuTarget::multiply needs, in floats. A bf16 result whose k is beyond
/// `deepest_bf16_block` needs m × n more, for its partial sums.
inline constexpr Index multiply_scratch = Index{128} * 1024;
inline constexpr Index deepest_bf16_block = 2048;

struct CpuTarget {
  const char* name;
  Index lanes;  // of a vector
  Index query_tile;

  /// Runs the points begin … end − 1 of a row kernel's grid.
  void (*run_rows)(const void* tag, const void* kernel, DType dtype, const Grid& grid, Index begin,
                   Index end);

  /// One product of a batch, on one thread. A symmetric one may be some rows of the whole, up to the end of
  /// their diagonal. Their mirror image is written too. bf16 needs `has_fast_bf16_pairs`.
  void (*multiply)(const Matmul& product, void* scratch);

  /// The working memory of one worker, forward or backward.
  std::size_t (*attention_scratch)(const Attention& call);
  /// Runs the query tiles part, part + parts, … of one head.
  void (*attend)(const Attention& call, Index b, Index h, Index part, Index parts, void* scratch);
  void (*attend_backward)(const Attention& call, const AttentionGradients& gradients,
                          const BackwardPiece& piece, void* scratch);

  /// The delta rule on one head. They return the bytes of scratch that they need, and without any do no more.
  std::size_t (*delta_forward)(const DeltaRule& rule, At head, void* scratch);
  std::size_t (*delta_backward)(const DeltaRule& rule, const DeltaGradients& gradients, At head,
                                void* scratch);
};

// clang-format off
namespace exact { extern const CpuTarget target; }  // f64, one lane
namespace baseline { extern const CpuTarget target; }
namespace avx2 { extern const CpuTarget target; }
namespace avx512 { extern const CpuTarget target; }
// clang-format on

/// $TACET_CPU: baseline, avx2, avx512, onednn, or nothing.
std::string_view users_cpu_limit();
void require_known_cpu_limit();

/// For f32 and bf16, the widest target that this processor has and that the limit allows.
const CpuTarget& cpu_target(DType dtype);

/// Whether simd/bf16/ is used. Some of Intel's processors run AVX512-BF16 slower than f32, so only AMD's
/// count.
bool has_fast_bf16_pairs();

}  // namespace tacet::kernels
