#pragma once

#include <stdexcept>

namespace tacet {

/// Bad input: shapes that do not fit, an unknown name, a damaged file. The message is one line.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The GPU's kernels gave other results than the CPU when they were checked, before their first use.
class WrongGpu : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace tacet
