#include "tests/support/random_formulas.h"

#include "engine/check.h"
#include "ops/attention/core/catalogue.h"
#include "ops/formula/define.h"

namespace tacet::testing {
namespace {

using Patterns = std::vector<std::string>;

// In a pattern, each $ stands for a further expression.
const Patterns elementwise_patterns{"($ + $)",
                                    "($ - $)",
                                    "($ * $)",
                                    "($ * $)",
                                    "-$",
                                    "($ / (1 + $**2))",
                                    "exp(tanh($))",
                                    "expm1(sin($))",
                                    "log(1 + $^2)",
                                    "log1p(abs($))",
                                    "sqrt(0.5 + relu($))",
                                    "tanh($)",
                                    "sigmoid($)",
                                    "softplus($)",
                                    "logsigmoid($)",
                                    "relu($ + 0.3)",
                                    "cos($)",
                                    "max($, 0.37)",
                                    "min($, $ + 0.11)",
                                    "sigmoid($)**(1 + sigmoid($))",
                                    "2**tanh($)",
                                    "(2 + cos($))**-3",
                                    "where(s > 0.2, $, $)",
                                    "where(s > 0.1, sqrt(s), $)",
                                    "((lag >= 2) * $)",
                                    "((-1 < s <= 0.5) + $)"};
const Patterns row_patterns{"mean($)",    "(sum($) / 8)",        "max($)",
                            "min($)",     "logsumexp($)",        "softmax($)",
                            "softmax($)", "tanh(before($) / 4)", "tanh(after($) / 4)",
                            "detach($)"};

class FormulaWriter {
 public:
  FormulaWriter(Random random, Patterns leaves) : random_(random), leaves_(std::move(leaves)) {}

  std::string expression(int depth, bool may_read_row) {
    if (depth == 0 || random_.below(8) == 0) return pick(leaves_);
    return filled(pick(may_read_row && random_.below(3) == 0 ? row_patterns : elementwise_patterns),
                  depth - 1, may_read_row);
  }
  std::string filled(const std::string& pattern, int depth, bool may_read_row) {
    std::string text;
    for (const char letter : pattern)
      text += letter == '$' ? "(" + expression(depth, may_read_row) + ")" : std::string(1, letter);
    return text;
  }
  std::string pick(const Patterns& from) { return from[random_.below(std::ssize(from))]; }
  void add_leaf(const std::string& name) { leaves_.insert(leaves_.end(), 5, name); }

 private:
  Random random_;
  Patterns leaves_;
};

}  // namespace

std::string random_formula(Random random) {
  FormulaWriter writer(random, {"s",      "s",        "s",           "s",          "s",
                                "s",      "dot / d",  "qq / d",      "kk / d",     "i / 50",
                                "j / 50", "lag / 50", "1 / n",       "h / heads",  "0.7",
                                "o",      "a",        "a",           "b[lag / 2]", "b[floor(abs(lag) / 3)]",
                                "f[i]",   "f[j]",     "c[i] - c[j]", "j != 1"});
  std::string text =
      "o = option(0.4); a = learned(0.5 + h / 4); b = table(5, -o); f = token(0.3)\n"
      "c = cumsum(a * tanh(f)) / 16\n";
  for (const char* name : {"x", "z"}) {
    text += fmt::format("{} = tanh({})\n", name, writer.expression(3, true));
    writer.add_leaf(name);
  }
  return text + writer.filled("$ * sigmoid(s + $)", 2, true);
}

std::string random_one_pass_formula(Random random) {
  FormulaWriter writer(random,
                       {"s", "s", "s", "s", "dot / 8", "lag / 50", "0.7", "a * s", "f[i] * s", "f[j] * s"});
  const std::string shape =
      writer.pick({"sigmoid(f[i]) * softmax(x)", "softmax(x) * tanh($) * sigmoid(max(x) - a)",
                   "softmax(x) * sigmoid(logsumexp(x))", "x * $ / n", "x / (a + sum(exp(tanh($))))",
                   "-x**2 * max($) / (1 + sum(x**2))"});
  return writer.filled("a = learned(0.5); f = token(0.3); x = s + $\n" + shape, 2, false);
}

std::string named(const std::string& text) {
  static int count = 0;
  const std::string name = fmt::format("formula{}", ++count);
  define(name, text);
  return name;
}

std::string refusal_of(const std::string& text) {
  try {
    const std::string name = named(text);
    Variant(internal::defined_formulas().at(name)->wraps ? "sm_" + name : name).learned(2, 4);
  } catch (const FormulaError& error) {
    return error.what() + ("\n" + error.excerpt());
  }
  return "accepted";
}

std::string repeated(const std::string& text, int count) { return listed(std::vector(count, text), ""); }

}  // namespace tacet::testing
