// Attention from a formula; docs/formulas.md has the language.
#pragma once

#include <string>
#include <string_view>

#include "engine/error.h"

namespace tacet {

/// A mistake in a formula. The message names its line and column.
class FormulaError : public Error {
 public:
  FormulaError(const std::string& message, std::string excerpt)
      : Error(message), excerpt_(std::move(excerpt)) {}

  /// Two lines: the formula's, and a caret under the mistake.
  const std::string& excerpt() const { return excerpt_; }

 private:
  std::string excerpt_;
};

/// From now on `name`, which has only letters and digits, is a word of variants: a part if the formula calls
/// `attend`, and else a base.
///   define("cap", "softmax(30 * tanh(s / 30))");  attend(Variant("cap_fir"), inputs);
/// It hides a bundled formula or an earlier one of that name. Variants and models that exist keep theirs.
void define(std::string_view name, std::string_view text);

}  // namespace tacet
