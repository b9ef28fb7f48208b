// Runs a compiled formula for some queries, on either device.
//
// Each lane has a query: a lane of a vector on the CPU, a thread on the GPU. So a sum over a row's keys is a
// plain loop, and no lane ever talks to another.
//
// A program is a series of *passes* over the keys. It needs a new one whenever it must wait for a whole row,
// as exp(s − max(s)) must. A pass takes the keys a *chunk* at a time, and runs each of its instructions over
// the whole chunk. That spreads the cost of decoding, and keeps the values in the first-level cache.
#pragma once

#include "kernels/math/functions.h"

namespace tacet::kernels::formula {

inline constexpr Index chunk_keys = 32;

/// Where a value lies.
struct Place {
  enum Kind : std::uint16_t {
    none,
    row,    // one number for each query
    chunk,  // one for each pair of the present chunk
    strip,  // one for each pair of the whole rows, for a value that outlives its pass
    key,    // an input with one number for each key
    lag     // an input with one number for each lag
  };
  Kind kind = none;
  std::uint16_t index = 0;

  TACET_INLINE explicit operator bool() const { return kind != none; }
};

/// Every program has these two: a row of ones, and a strip that is 1 where the query sees the key and else 0.
inline constexpr std::uint16_t row_of_ones = 0;
inline constexpr std::uint16_t strip_of_seen = 0;

/// `once` is for the instructions between two passes, which work on rows alone.
enum class Direction : std::uint8_t { once, forwards, backwards };

/// `sum` and `max` add to their result. They and the running sums read `seen` as b, and the latter keep their
/// total in c. `kth` keeps the `number` largest values so far, smallest first, in its result and the rows
/// after it. `input` copies a key's number to every lane.
struct Instruction {
  Op op;
  Direction direction;
  std::int32_t pass_end;  // the first instruction of the next pass
  Place result, a, b, c;
  double number;
};

/// Working memory is a matrix with a column for each query. This says which of its lines a place takes.
struct Slots {
  Index rows = 0, chunks = 0, strips = 0;

  /// Each slot has a spare line, so that no two lie a multiple of 4 KB apart, where they would share cache
  /// sets.
  TACET_INLINE Index first_line(Place place, Index keys) const {
    if (place.kind == Place::chunk) return rows + place.index * (chunk_keys + 1);
    if (place.kind == Place::strip) return rows + chunks * (chunk_keys + 1) + place.index * (keys + 1);
    return place.index;
  }
  TACET_INLINE Index lines(Index keys) const {
    return rows + chunks * (chunk_keys + 1) + strips * (keys + 1);
  }
};

struct KeyChunk {
  Index first, count;  // the keys count from the first that the frame holds
  bool all_seen;
};

/// A value's numbers for a chunk: that of key j and query `lane` is data[j·step + lane].
template <class Real>
struct Cursor {
  Real* data;
  Index step;

  TACET_INLINE Real* at(Index j, Index lane) const { return data + j * step + lane; }
};

/// The memory of some queries of one head. Every pointer is at the first of them, and at the first key.
template <class Real>
struct Frame {
  Slots slots;
  Index keys;
  Cursor<Real> memory;
  Cursor<Real> key_values;  // [keys, inputs]
  Cursor<Real> lag_values;  // [inputs, lags]

  TACET_INLINE Cursor<Real> find(Place place, const KeyChunk& chunk) const {
    if (place.kind == Place::key) return {key_values.at(chunk.first, place.index), key_values.step};
    if (place.kind == Place::lag) return {lag_values.at(place.index, -chunk.first), -1};
    if (place.kind == Place::strip && place.index == strip_of_seen && chunk.all_seen)
      return {memory.at(row_of_ones, 0), 0};
    const Index line = slots.first_line(place, keys) + (place.kind == Place::strip ? chunk.first : 0);
    return {memory.at(line, 0), place.kind == Place::row ? 0 : memory.step};
  }
};

/// `Lanes` has the number type N with its `load` and `store`, and covers the queries in groups of `together`
/// N: each_group(f) calls f(first query of a group), and each(first, f) calls f(n, first query of the group's
/// n-th N). A group's numbers do not depend on each other, so the processor overlaps their work.
template <class Lanes, class Real>
TACET_INLINE void execute(const Instruction& now, const Lanes& lanes, const Frame<Real>& frame,
                          const KeyChunk& keys) {
  using N = typename Lanes::N;
  const Cursor<Real> result = frame.find(now.result, keys);
  const Cursor<Real> a = frame.find(now.a, keys);
  const Cursor<Real> b = frame.find(now.b, keys);
  const Cursor<Real> c = frame.find(now.c, keys);
  const Index count = keys.count;

  const auto fill = [&](auto value) {
    lanes.each_group([&](Index group) {
      for (Index j = 0; j < count; ++j) {
        N values[Lanes::together];
        Lanes::each(group, [&](int n, Index lane) { values[n] = value(j, lane); });
        Lanes::each(group, [&](int n, Index lane) { Lanes::store(result.at(j, lane), values[n]); });
      }
    });
  };
  const auto if_seen = [&](Index j, Index lane, N otherwise) {
    return select(Lanes::load(b.at(j, lane)) > 0, Lanes::load(a.at(j, lane)), otherwise);
  };
  const auto reduce = [&](N nothing, auto join) {
    lanes.each_group([&](Index group) {
      N parts[Lanes::together];
      Lanes::each(group, [&](int n, Index) { parts[n] = nothing; });
      for (Index j = 0; j < count && keys.all_seen; ++j)
        Lanes::each(group, [&](int n, Index lane) { parts[n] = join(parts[n], Lanes::load(a.at(j, lane))); });
      for (Index j = 0; j < count && !keys.all_seen; ++j)
        Lanes::each(group, [&](int n, Index lane) { parts[n] = join(parts[n], if_seen(j, lane, nothing)); });
      Lanes::each(group, [&](int n, Index lane) {
        Lanes::store(result.at(0, lane), join(Lanes::load(result.at(0, lane)), parts[n]));
      });
    });
  };
  const auto running_sum = [&](Index first, Index direction) {
    lanes.each_group([&](Index group) {
      N parts[Lanes::together];  // of this chunk alone, which keeps a long sum's rounding small
      Lanes::each(group, [&](int n, Index) { parts[n] = 0; });
      for (Index done = 0; done < count; ++done) {
        const Index j = first + done * direction;
        Lanes::each(group, [&](int n, Index lane) {
          const N term = if_seen(j, lane, 0);
          Lanes::store(result.at(j, lane), Lanes::load(c.at(0, lane)) + parts[n]);
          parts[n] += term;
        });
      }
      Lanes::each(group, [&](int n, Index lane) {
        Lanes::store(c.at(0, lane), Lanes::load(c.at(0, lane)) + parts[n]);
      });
    });
  };
  const auto keep_largest = [&](Index kept) {
    const auto insert = [&](Index lane, N x) {
      if (!any(x > Lanes::load(result.at(0, lane)))) return;
      for (Index n = kept - 1; n >= 0; --n) {
        Real* place = result.at(0, lane) + n * frame.memory.step;
        const N held = Lanes::load(place);
        Lanes::store(place, max(held, x));
        x = min(held, x);
      }
    };
    lanes.each_group([&](Index group) {
      for (Index j = 0; j < count; ++j)
        Lanes::each(group, [&](int, Index lane) { insert(lane, if_seen(j, lane, N(-HUGE_VAL))); });
    });
  };

  // A result ends with where(seen, x, 0), which the scheduler puts in x's own place. In most chunks `seen` is
  // the row of ones, and there is then nothing to do.
  if (now.op == Op::where && a.data == frame.memory.at(row_of_ones, 0) && b.data == result.data) return;
  switch (now.op) {
    case Op::number:
      return fill([&](Index, Index) { return N(static_cast<Real>(now.number)); });
    case Op::input:
      return fill([&](Index j, Index) { return N(*a.at(j, 0)); });
    case Op::sum:
      return reduce(0, [](N x, N y) { return x + y; });
    case Op::max:
      return reduce(N(-HUGE_VAL), [](N x, N y) { return max(x, y); });
    case Op::kth:
      return keep_largest(static_cast<Index>(now.number));
    case Op::before:
      return running_sum(0, 1);
    case Op::after:
      return running_sum(count - 1, -1);
    default:
      return with_function<N>(now.op, [&](auto f) {
        fill([&](Index j, Index lane) {
          const auto reader = [=](Cursor<Real> x) { return [=] { return Lanes::load(x.at(j, lane)); }; };
          return call_with(f, reader(a), reader(b), reader(c));
        });
      });
  }
}

/// `chunk_at(n)` is the n-th of the `chunks` that hold a visible key.
template <class Lanes, class Real, class ChunkAt>
TACET_INLINE void interpret(const Instruction* code, Index length, const Lanes& lanes,
                            const Frame<Real>& frame, Index chunks, ChunkAt chunk_at) {
  for (Index first = 0; first < length; first = code[first].pass_end) {
    const Direction direction = code[first].direction;
    for (Index n = 0; n < (direction == Direction::once ? 1 : chunks); ++n) {
      const KeyChunk keys = direction == Direction::once
                                ? KeyChunk{0, 1, false}
                                : chunk_at(direction == Direction::forwards ? n : chunks - 1 - n);
      for (Index next = first; next < code[first].pass_end; ++next) execute(code[next], lanes, frame, keys);
    }
  }
}

}  // namespace tacet::kernels::formula
