// Row kernels: everything except matrix products and fused attention, written once for both devices.
//
// A row kernel is a plain struct of arguments with `operator()(Team team, At at)`, which a back end calls
// once for each point of a Grid, in any order. The team is whatever works on one row together: the lanes
// of a vector register on the CPU, a group of threads on the GPU. It offers
//
//   Team::Data, Team::Real, Team::N   the stored type, its wide type, and the number that formulas see
//   team.row(rows, at)                a typed pointer to the row (see RowAccess below)
//   team.each(width, f)               calls f(columns) until columns 0 … width − 1 are covered
//   team.sum(width, f), team.maximum(…)  likewise, and gives every member the sum or maximum of f, as a Real
//   team.each_index(width, f)         calls f(Index column), one column at a time
//   Team::copies_by_columns           whether copies should go through `columns`
//   Team::rows_at_once                how many rows' values a member has room to work on side by side
//   team.leads()                      true for one member, which writes a row's single numbers
//   team.sync()                       lets members read what others wrote
//
// and `columns` offers
//
//   load(p), store(p, x)              p[column], to and from N; p points to Data or Real
//   load(p, step)                     p[column · step]
//   load_partner(p)                   p[column ^ 1], the other half of a complex number (even widths only)
//   expect(p)                         a hint that p[column] will soon be loaded or stored
//   index(), bits()                   the column as an N, and as 32-bit integers
//
// A member always gets the same columns of a given width, so it may read back what it stored.
#pragma once

#include "kernels/math/bf16.h"

namespace tacet::kernels {

/// One point of a grid. Rows have up to three leading axes, named after attention's [B, H, T, D];
/// `part` numbers the pieces of a row that is too long for one team.
struct At {
  Index b = 0, h = 0, t = 0, part = 0;
  Index flat = 0;  // the point's number in the whole grid
};

struct Grid {
  Index b = 1, h = 1, t = 1, parts = 1;
  Index work = 1;  // about how many elements one point touches: decides how many threads are worth it

  TACET_INLINE Index size() const { return b * h * t * parts; }

  TACET_INLINE At at(Index flat) const {
    const Index row = flat / parts, head = row / t;
    return {head / h, head % h, row % t, flat % parts, flat};
  }
};

/// Columns of one part, for the kernels that cut long rows.
inline constexpr Index part_width = 1024;

/// Strided rows whose columns are adjacent. A stride of 0 repeats; a null `data` means "not given".
template <class Element>
struct RowsOf {
  void* data = nullptr;
  Index b_stride = 0, h_stride = 0, t_stride = 0;

  TACET_INLINE explicit operator bool() const { return data != nullptr; }
  TACET_INLINE Index offset(const At& at) const {
    return at.b * b_stride + at.h * h_stride + at.t * t_stride;
  }
};

using Rows = RowsOf<struct DataElement>;      // of the kernel's data type
using WideRows = RowsOf<struct WideElement>;  // of its wide type
using IntRows = RowsOf<std::int32_t>;
using LongRows = RowsOf<std::int64_t>;
using ByteRows = RowsOf<std::uint8_t>;

/// Gives rows their types, for data of type T. Every team derives from it.
template <class T>
struct RowAccess {
  using Data = T;
  using Real = Wide<T>;

  // clang-format off
  TACET_INLINE static Data* row(const Rows& rows, const At& at = {}) { return find<Data>(rows, at); }
  TACET_INLINE static Real* row(const WideRows& rows, const At& at = {}) { return find<Real>(rows, at); }
  template <class Fixed> TACET_INLINE static Fixed* row(const RowsOf<Fixed>& rows, const At& at = {}) { return find<Fixed>(rows, at); }
  // clang-format on

 private:
  template <class Typed, class Element>
  TACET_INLINE static Typed* find(const RowsOf<Element>& rows, const At& at) {
    return static_cast<Typed*>(rows.data) + rows.offset(at);
  }
};

/// For a kernel that gives each point of its grid to one thread.
struct OneThreadEach {
  static constexpr Index width = 1;
};

/// Its address names a kernel type across the back-end interface.
template <class Kernel>
inline char kernel_tag = 0;

}  // namespace tacet::kernels
