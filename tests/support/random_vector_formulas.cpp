#include "tests/support/random_vector_formulas.h"

#include <map>
#include <utility>

#include "engine/check.h"

namespace tacet::testing {
namespace {

/// A number of channels, or one of the two that only a call knows.
using Width = Index;
constexpr Width of_keys = -1;
constexpr Width of_values = -2;

// In a pattern, each $ stands for a further expression of the same width, and each # for that or a number.
const std::vector<std::string> channel_by_channel{"$ + #",
                                                  "# - $",
                                                  "$ * #",
                                                  "# * $",
                                                  "-$",
                                                  "$ / (1 + #**2)",
                                                  "exp(tanh($))",
                                                  "expm1(sin($))",
                                                  "log(1 + $^2)",
                                                  "log1p(abs($))",
                                                  "sqrt(0.5 + relu($))",
                                                  "sigmoid($)",
                                                  "softplus($)",
                                                  "logsigmoid($)",
                                                  "relu($ + 0.3)",
                                                  "cos($)",
                                                  "silu($)",
                                                  "elu($)",
                                                  "max($, 0.37)",
                                                  "min($, # + 0.11)",
                                                  "sigmoid($)**(1 + sigmoid(#))",
                                                  "2**tanh($)",
                                                  "(2 + cos($))**-3",
                                                  "where(place > 2, $, #)",
                                                  "where($ > 0.213, #, #)",
                                                  "(h != 1) * $",
                                                  "(-1.013 < # <= 0.513) + $",
                                                  "floor(place / 4) / 9 + $"};
const std::vector<std::string> across_channels_or_tokens{
    "softmax($)",  "norm(join($, 0.5))[:-1]",   "unit(join(0.5, $))[1:]", "join($[1:], $[:1])",
    "shift($, 1)", "shift($, 3) - shift(#, 0)", "tanh(cumsum($) / 4)",    "cumsum(tanh($) / 8)"};

class VectorWriter {
 public:
  VectorWriter(Random random, const VectorFormulaKind& kind) : random_(random), kind_(kind) {
    names_[1] = {"0.7", "o", "place / 50", "h / heads"};
    names_[of_keys] = {"q", "k"};
    names_[value_width()].emplace_back("v");
  }

  std::string formula() {
    if (one_in(2)) assign("k", fmt::format("k + tanh({})", expression(of_keys, 2)));
    for (const char* name : {"x", "z"}) {
      const Width width = any_width();
      assign(name, fmt::format("tanh({})", expression(width, 2)));
      names_[width].insert(names_[width].end(), 2, name);
    }
    std::string output = fmt::format("v * sigmoid({})", expression(value_width(), 2));
    for (Index call = 0; call < kind_.calls; ++call) output += " + " + attended(fmt::format("y{}", call));
    if (one_in(20)) output = fmt::format("detach({}) + {}", leaf(1), output);
    output = fmt::format("({}) + ({})", expression(value_width(), 3), output);
    if (one_in(3)) output = fmt::format("cumsum({})", output);
    return "o = option(0.4)\n" + declarations_ + "place = i\n" + statements_ + output;
  }

  std::string elementwise_formula() {
    is_elementwise_ = true;
    for (int n = 0; n < 9; ++n) {
      declarations_ += fmt::format("t{} = token(0, d)\n", n);
      names_[of_keys].push_back(fmt::format("t{}", n));
    }
    for (const char* name : {"x", "z"}) {
      assign(name, fmt::format("tanh({})", expression(of_keys, 4)));
      names_[of_keys].emplace_back(name);
    }
    const std::string output = filled("v * $ + x * $ - z * $", of_keys, 4);
    return "o = option(0.4)\n" + declarations_ + "place = i\n" + statements_ + output;
  }

 private:
  /// Writes a call of `attend`, and returns a term that reads its result.
  std::string attended(const std::string& name) {
    const Width keys = kind_.keeps_widths || one_in(2) ? of_keys : 1 + random_.below(5);
    const Width values = kind_.keeps_widths || one_in(2) ? value_width() : any_width();
    const std::string q = expression(keys, 2);
    const std::string k = expression(keys, 1);
    const std::string v = expression(values, 1);
    assign(name, fmt::format("attend({}, {}, {})", q, k, v));
    names_[values].push_back(name);
    return values == value_width() ? name : fmt::format("mean({})", name);
  }

  std::string expression(Width width, int depth) {
    if (depth == 0 || one_in(8)) return leaf(width);
    if (is_elementwise_ || one_in(2)) return filled(pick(channel_by_channel), width, depth - 1);
    if (one_in(3)) return filled(pick(across_channels_or_tokens), width, depth - 1);
    return one_in(2) && width != of_values ? mapped(width, depth - 1) : from_other_width(width, depth - 1);
  }

  /// Through `rope`, a filter or a matrix, whose width must be known to the formula.
  std::string mapped(Width width, int depth) {
    if (width > 0 && width % 2 == 0 && one_in(2)) return filled("rope($)", width, depth);
    if (one_in(2)) {
      const std::string filter = declared(fmt::format("conv({}, {})", 1 + random_.below(4), written(width)));
      return filled(filter + "(#)", width, depth);
    }
    const Width from = one_in(2) ? of_keys : 3;
    const std::string matrix = declared(fmt::format("matrix({}, {})", written(from), written(width)));
    return filled(matrix + "(#)", from, depth);
  }

  std::string from_other_width(Width width, int depth) {
    const std::string other = expression(any_width(), depth);
    if (width == 1) {
      if (one_in(7)) return fmt::format("({})[-1:]", other);
      return fmt::format("{}({})", pick({"sum", "mean", "max", "min", "logsumexp"}), other);
    }
    if (width == of_values) return fmt::format("join(({})[:1], {})[:-1]", other, expression(width, depth));
    if (width > 1 && one_in(2)) {
      const std::string start = expression(width - 1, depth);
      return fmt::format("join({}, mean({}))", start, other);
    }
    return fmt::format("join({}, {})[1:{} + 1]", expression(width, depth), other, written(width));
  }

  std::string leaf(Width width) {
    if (!names_[width].empty() && (width == of_values || is_elementwise_ || !one_in(3)))
      return pick(names_[width]);
    if (width == of_keys && one_in(3)) return declared(pick({"first(v)", "first(q)", "previous(k)"}));
    if (width == 1 && one_in(2)) return declared(pick({"learned(0.5 + h / 4)", "token(-o)"}));
    return declared(pick({"learned(o, ", "token(0.3, ", "project(", "embedding("}) + written(width) + ")");
  }

  std::string filled(const std::string& pattern, Width width, int depth) {
    std::string text;
    for (const char letter : pattern) {
      if (letter == '$' || letter == '#') {
        text += "(" + expression(letter == '#' && one_in(3) ? 1 : width, depth) + ")";
      } else {
        text += letter;
      }
    }
    return text;
  }

  /// The name of the tensor with this declaration, which is written if it is new.
  std::string declared(const std::string& declaration) {
    const auto [entry, is_new] = tensors_.try_emplace(declaration, fmt::format("t{}", tensors_.size()));
    if (is_new) declarations_ += fmt::format("{} = {}\n", entry->second, declaration);
    return entry->second;
  }

  void assign(const std::string& name, const std::string& value) {
    statements_ += name + " = " + value + "\n";
  }
  static std::string written(Width width) { return width == of_keys ? "d" : std::to_string(width); }
  Width value_width() const { return kind_.mixes_values ? of_keys : of_values; }
  Width any_width() { return one_in(2) ? 1 + random_.below(4) : one_in(2) ? of_keys : value_width(); }
  bool one_in(Index count) { return random_.below(count) == 0; }
  std::string pick(const std::vector<std::string>& from) { return from[random_.below(std::ssize(from))]; }

  Random random_;
  VectorFormulaKind kind_;
  bool is_elementwise_ = false;
  std::map<Width, std::vector<std::string>> names_;
  std::map<std::string, std::string> tensors_;  // names, by declaration
  std::string declarations_;
  std::string statements_;
};

}  // namespace

std::string random_vector_formula(Random random, const VectorFormulaKind& kind) {
  return VectorWriter(random, kind).formula();
}

std::string random_elementwise_formula(Random random) {
  return VectorWriter(random, {.mixes_values = true}).elementwise_formula();
}

}  // namespace tacet::testing
