// Several elementwise steps in one pass over memory: a tiny program, run on each column of a row.
#pragma once

#include "kernels/math/rows/elementwise.h"

namespace tacet::kernels {

/// Step n computes value n from the earlier values a, b and c. Under `Op::input` it loads input a instead.
struct MapStep {
  Op op;
  std::uint8_t a, b, c;
  double number;  // of an `Op::number`
};

struct FusedMap {
  static constexpr int most_inputs = 8, most_steps = 96;

  struct Input {
    WideRows rows;
    Index step;  // between columns: 1, or 0 for a number that all columns share
  };
  struct Output {
    WideRows rows;
    int value;
  };

  Input inputs[most_inputs];
  Output outputs[most_inputs];
  MapStep steps[most_steps];
  int output_count, step_count;
  Index width;

  template <class Team>
  TACET_INLINE void operator()(Team team, At at) const {
    using N = typename Team::N;
    team.each(width, [&](auto c) {
      N values[most_steps];
      for (int n = 0; n < step_count; ++n) {
        const MapStep& step = steps[n];
        const auto value = [&values](int place) { return [&values, place] { return values[place]; }; };
        if (step.op == Op::input) {
          values[n] = c.load(team.row(inputs[step.a].rows, at), inputs[step.a].step);
        } else if (step.op == Op::number) {
          values[n] = N(static_cast<typename Team::Real>(step.number));
        } else {
          with_tensor_function<N>(step.op, [&](auto f) {
            values[n] = call_with(f, value(step.a), value(step.b), value(step.c));
          });
        }
      }
      for (int n = 0; n < output_count; ++n) c.store(team.row(outputs[n].rows, at), values[outputs[n].value]);
    });
  }
};

}  // namespace tacet::kernels
