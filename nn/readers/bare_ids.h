// Internal: with no header to go by, any bytes would pass for 16-bit ids. These are the mistakes that can be
// seen.
#pragma once

#include <cstring>
#include <string>
#include <string_view>

#include "kernels/types.h"

namespace tacet::internal {

template <class Number>
Number number_in(std::string_view bytes, Index place) {
  Number number = 0;
  std::memcpy(&number, bytes.data() + place * sizeof number, sizeof number);
  return number;
}

/// Throws, with advice, if this sample of a file is plainly text, or ids of another width.
void require_16_bit_ids(const std::string& path, std::string_view sample);

}  // namespace tacet::internal
