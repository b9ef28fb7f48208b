// The three words that every layer shares: an index, an element type and a device.
#pragma once

#include <cstdint>

namespace tacet {

/// Sizes, strides and offsets, counted in elements.
using Index = std::int64_t;

/// f64 computes only on the CPU. Masks are u8; token ids are i32.
enum class DType { f32, f64, bf16, i32, i64, u8 };

enum class Device { cpu, cuda };

constexpr bool is_float(DType type) {
  return type == DType::f32 || type == DType::f64 || type == DType::bf16;
}

/// The type in which sums, statistics and parameters are kept for data of `type`.
constexpr DType wide(DType type) { return type == DType::f64 ? DType::f64 : DType::f32; }

constexpr Index size_of(DType type) {
  if (type == DType::f64 || type == DType::i64) return 8;
  if (type == DType::f32 || type == DType::i32) return 4;
  return type == DType::bf16 ? 2 : 1;
}

}  // namespace tacet
