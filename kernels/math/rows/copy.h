// Copies between any two layouts and element types, and fills.
#pragma once

#include "kernels/math/rows.h"

namespace tacet::kernels {

/// Calls `use` with `pointer` cast to the C++ type of `dtype`.
template <class Use>
TACET_INLINE void with_type(DType dtype, void* pointer, Use use) {
  switch (dtype) {  // clang-format off
    case DType::f32:  return use(static_cast<float*>(pointer));
    case DType::f64:  return use(static_cast<double*>(pointer));
    case DType::bf16: return use(static_cast<Bf16*>(pointer));
    case DType::i32:  return use(static_cast<std::int32_t*>(pointer));
    case DType::i64:  return use(static_cast<std::int64_t*>(pointer));
    case DType::u8:   return use(static_cast<std::uint8_t*>(pointer));
  }  // clang-format on
}

/// Rows that carry their own element type, and whose columns lie `step` apart.
struct AnyRows {
  RowsOf<void> rows;
  Index step = 1;
  DType dtype = DType::f32;
};

/// to = from; or, with no `from`, to = start + slope · column. Always launched as f32.
struct Copy {
  AnyRows to, from;
  Index width;
  double start = 0, slope = 0;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    const Index first = at.part * part_width;
    const Index count = lesser(part_width, width - first);
    if constexpr (Team::copies_by_columns) {
      if (is_usual()) return copy_by_columns(team, at, first, count);
    }
    with_type(to.dtype, to.rows.data, [&](auto* out) {
      using To = std::remove_pointer_t<decltype(out)>;
      using Via = std::conditional_t<std::is_same_v<To, Bf16>, float, To>;
      const auto write = [&](Index step, auto value) {
        auto* row = out + to.rows.offset(at) + first * step;
        team.each_index(count, [&](Index c) { row[c * step] = To(static_cast<Via>(value(c))); });
      };
      if (!from.rows) {
        if (slope == 0 && to.step == 1)
          return write(1, [value = static_cast<Via>(start)](Index) { return value; });
        return write(to.step, [&](Index c) { return start + slope * static_cast<double>(first + c); });
      }
      with_type(from.dtype, from.rows.data, [&](const auto* in) {
        const auto* row = in + from.rows.offset(at) + first * from.step;
        if (to.step == 1 && from.step == 1) return write(1, [row](Index c) { return row[c]; });  // vectorises
        write(to.step, [&](Index c) { return row[c * from.step]; });
      });
    });
  }

  /// f32 or bf16, or a constant, into adjacent columns of either.
  TACET_INLINE bool is_usual() const {
    const auto is_f32_or_bf16 = [](DType dtype) { return dtype == DType::f32 || dtype == DType::bf16; };
    return to.step == 1 && is_f32_or_bf16(to.dtype) && (from.rows ? is_f32_or_bf16(from.dtype) : slope == 0);
  }

  template <class Team>
  TACET_INLINE void copy_by_columns(Team team, At at, Index first, Index count) const {
    const Index source = from.rows.offset(at) + first * from.step;
    const Index target = to.rows.offset(at) + first;
    const typename Team::N constant = start;
    team.each(count, [&](auto c) {
      typename Team::N x = constant;
      if (from.rows && from.dtype == DType::f32)
        x = c.load(static_cast<const float*>(from.rows.data) + source, from.step);
      if (from.rows && from.dtype == DType::bf16)
        x = c.load(static_cast<const Bf16*>(from.rows.data) + source, from.step);
      if (to.dtype == DType::f32) c.store(static_cast<float*>(to.rows.data) + target, x);
      if (to.dtype == DType::bf16) c.store(static_cast<Bf16*>(to.rows.data) + target, x);
    });
  }
};

}  // namespace tacet::kernels
