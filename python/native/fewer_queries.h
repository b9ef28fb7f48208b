// A vector formula under a cache that is not Tacet's, and that holds the keys and values as they came.
//
// The operator needs a query for each key. But most formulas carry nothing from one query to the next. So the
// formula runs on all the tokens, with filler for the earlier queries, and its `attend` on the real ones
// alone.
#pragma once

#include "ops/attention/attend.h"

namespace tacet::python {

/// What a variant needs of the tokens before its queries, apart from their keys and values.
struct EarlierNeeds {
  bool queries = false;
  std::set<std::string> unneeded;  // the token values that it reads only at its queries
};

EarlierNeeds earlier_needs(const Variant& variant);

/// Whether this call needs `attend_with_fewer_queries`, and may have it.
bool has_fewer_queries(const Variant& variant, const AttentionInputs& inputs);

/// The token values that are `unneeded` may be given for the queries alone.
Tensor attend_with_fewer_queries(const Variant& variant, const AttentionInputs& inputs,
                                 const AttentionOptions& options);

}  // namespace tacet::python
