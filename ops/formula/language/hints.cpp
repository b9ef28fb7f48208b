#include "ops/formula/language/hints.h"

#include <algorithm>

#include "engine/check.h"

namespace tacet::internal::formula {

std::string hint_for(const std::string& foreign) {
  static constexpr std::pair<const char*, const char*> hints[] = {
      {"and &", "multiply the two tests"},
      {"or |", "write max(a, b)"},
      {"not ~ !", "write 1 - test"},
      {"if else ?", "write where(test, yes, no)"},
      {"return", "the last statement is the weight, with no word before it"},
      {"+= -= *= /=", "write it out, as in u = u / n"},
      {"//", "write floor(x / y)"},
      {"%", "write x - y * floor(x / y)"},
      {".", "a function stands alone, as in relu(s)"},
      {"@ q k v", "s is the score and dot is q·k already, and the weights are applied to v for you"},
      {"dim axis keepdim", "sums, maxima and softmax always run over the row's keys, so leave it out"},
      {"inf", "in a softmax -1e30 does as well, and log(0) is minus infinity"},
      {"pi", "write pi = 3.14159265 first"},
      {"pow square rsqrt", "write a power with **"},
      {"maximum minimum clamp clip", "write max(a, b) and min(a, b)"},
      {"sign", "write (x > 0) - (x < 0)"},
      {"elu", "write where(x > 0, x, expm1(x))"},
      {"silu", "write x * sigmoid(x)"},
      {"gelu", "x * sigmoid(1.702 * x) is close"},
      {"std var", "the variance is mean((x - mean(x))**2)"},
      {"log_softmax", "write x - logsumexp(x)"}};
  for (const auto& [words, hint] : hints) {
    if (std::ranges::count(split(words, ' '), foreign) > 0) return hint;
  }
  return "";
}

}  // namespace tacet::internal::formula
