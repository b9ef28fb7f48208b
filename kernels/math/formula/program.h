// A compiled formula, forward or backward: its instructions, and where it wants its inputs and leaves its
// results.
#pragma once

#include <vector>

#include "kernels/math/formula/interpreter.h"

namespace tacet::kernels::formula {

/// A place is `none` if the program has no use for it. Results are zero at hidden pairs.
struct Program {
  std::vector<Instruction> code;
  Slots slots;

  // Inputs. Those by key and by lag are read where they lie.
  Place product, score_bias, upstream;  // strips: q·k, the call's bias, and a = dy·v
  Place shift;                          // a row: what `c` and `tau` take from its products
  std::vector<Place> query_values;      // rows

  // Results.
  Place weight, d_product, d_biased;  // strips
  Place d_shift;
  std::vector<Place> d_query_values;
  std::vector<Place> d_key_values, d_lag_values;  // strips, still to be summed over the queries
};

/// Entry e of a table by lag is for query − key = e − (Tk − 1), so neighbouring queries read neighbouring
/// entries. A tile of them may hang over the last query.
inline constexpr Index lag_entries(Index queries, Index keys) { return queries + keys + 32; }

}  // namespace tacet::kernels::formula
