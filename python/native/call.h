// One call of attention on tensors that are known by name, with its results written into the caller's memory.
#pragma once

#include <optional>

#include "ops/check/trial.h"

namespace tacet::python {

using internal::Named;

struct Settings {
  bool causal = true;
  Index window = 0;
  double dropout = 0;
  std::uint64_t seed = 0;
  bool stored = false;  // a layer calls, and its learned tensors come as stored, such as before a softplus
  Index step = -1;      // of training, which only `warm` reads; -1 outside a model
  int time_digits = 0;  // of stamps in f16, which arrive as f32
  bool f16_products = false;  // q, k and v were f16 too
};

/// The variant with the p that `warm` gives it at that step.
Variant variant_at(const Variant& variant, Index step);

/// The inputs that are variables get their gradients from `backward_into`, through the result.
Tensor attend_into(const Tensor& y, const Variant& variant, const Named& inputs, const Settings& settings);

/// `gradients` has a place for each variable among the inputs. It uses up the tape.
void backward_into(const Named& gradients, const Named& inputs, const Tensor& result, const Tensor& dy);

bool has_vector_formula(const Variant& variant);

/// How many times the variant computes weights.
Index count_maps(const Variant& variant);

/// weights: [B, H, Tq, Tk]. The inputs may lack v. `call` chooses among several maps.
void weigh_into(const Tensor& weights, const Variant& variant, Named inputs, const Settings& settings,
                std::optional<Index> call);

}  // namespace tacet::python
