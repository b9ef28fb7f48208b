// From tokens to a graph, by recursive descent. The grammar is Python's:
//
//   statement   [name =] comparison   |   name = option(…), learned(…), table(…) or token(…)
//               |   own_positions = 0 or 1
//   comparison  sum (< sum)…          0 < lag < 8 means both
//   sum         product (+ product)…
//   product     unary (* unary)…
//   unary       - unary   |   indexed [** unary]
//   indexed     atom [ [comparison] ]
//   atom        number   |   name   |   name(comparison, …)   |   (comparison)
#include <algorithm>
#include <set>
#include <utility>

#include "engine/check.h"
#include "ops/formula/language/formula.h"
#include "ops/formula/language/hints.h"

namespace tacet::internal::formula {
namespace {

struct BuiltinName {
  std::string name;
  Level level;
  bool has_gradient = false;
};

/// In the order of Builtin.
const std::vector<BuiltinName>& builtin_names() {
  static const std::vector<BuiltinName> names{
      {"s", Level::pair, true},   {"dot", Level::pair, true}, {"qq", Level::query, true},
      {"kk", Level::key, true},   {"i", Level::query},        {"j", Level::key},
      {"lag", Level::lag},        {"n", Level::query},        {"h", Level::head},
      {"heads", Level::constant}, {"d", Level::constant},     {"causal", Level::constant}};
  return names;
}

/// Formulas were written before the language had these words, so a formula's own assignment hides them. Every
/// new name or function belongs here.
const std::vector<std::string> later_words{"causal"};
/// In the order of Declaration::Kind.
const std::vector<std::string> declaration_words{"option", "learned", "table", "token"};
/// A declared name stands beside these in a call.
const std::vector<std::string> names_of_calls{"q",    "k",       "v",        "y",          "dy",  "mask",
                                              "time", "segment", "presence", "score_bias", "gain"};

bool holds(const std::vector<std::string>& words, const std::string& word) {
  return std::ranges::count(words, word) > 0;
}

std::vector<std::string> function_names() {
  std::set<std::string> names{"mean"};
  for (const Spelling& spelling : spellings()) {
    if (spelling.precedence == 0 && spelling.is_public) names.emplace(spelling.name);
  }
  return {names.begin(), names.end()};
}

class Parser {
 public:
  explicit Parser(const Source& source) : formula_{source}, tokens_(source.tokens()) {
    for (int n = 0; n < first_declared; ++n) {
      const BuiltinName& builtin = builtin_names()[n];
      give_name(builtin.name, graph_.input(n, builtin.level, builtin.has_gradient));
    }
  }

  Formula run() {
    std::optional<Statement> last;
    while (peek().kind != Token::end_of_text) {
      if (peek().kind == Token::end_of_statement) {
        ++next_;
        continue;
      }
      if (peek().text == "own_positions" && peek(1).text == "=") {
        read_own_positions();
      } else {
        if (last && !last->is_named)
          refuse(last->start, "this value is never used; name it, or make it the last statement");
        const std::optional<Statement> before = std::exchange(last, statement());
        if (before) require_no_lost_line(*before, *last);
      }
      if (peek().kind != Token::end_of_statement && peek().kind != Token::end_of_text)
        refuse_next("an operator or the statement's end");
    }
    if (!last) refuse(peek(), "the formula is empty; write a key's weight, such as softmax(s)");
    if (!last->value) refuse(last->start, "the last statement must be a key's weight, such as softmax(s)");
    require_indexed(last->value, last->start);
    formula_.weight = last->value.id;
    return formula_;
  }

 private:
  struct Statement {
    Token start;
    bool is_named;
    Expr value;  // none for a declaration
  };

  Statement statement() {
    const Token start = peek();
    if (start.kind != Token::name || peek(1).text != "=") return {start, false, comparison()};
    next_ += 2;
    const bool declares = holds(declaration_words, peek().text);
    require_free(start, declares);
    if (declares) {
      declare(start);
      return {start, true, {}};
    }
    const Expr value = comparison();
    const bool is_slip = start.text != "own_positions" && !nearest(start.text, {"own_positions"}).empty();
    if (is_slip && value.node().op == Op::number)
      refuse(start, fmt::format("'{}' would set nothing; did you mean 'own_positions'?", start.text));
    give_name(start.text, value);
    return {start, true, value};
  }

  /// This line may stand anywhere, and is never taken for the weight.
  void read_own_positions() {
    const Statement line = statement();
    const bool is_number = line.value && line.value.node().op == Op::number;
    if (!is_number || (line.value.node().number != 0 && line.value.node().number != 1))
      refuse(line.start, "own_positions must be 0 or 1");
    formula_.own_positions = line.value.node().number == 1;
  }

  /// A line that starts with a sign looks like more of the line before, and would silently replace it.
  void require_no_lost_line(const Statement& before, const Statement& next) const {
    const Token& sign = next.start;
    if ((sign.text != "-" && sign.text != "+") || sign.position.line == before.start.position.line ||
        !before.value)
      return;
    const auto use = last_use_.find(before.value.id);
    const bool uses_it = use != last_use_.end() && use->second.position.line >= sign.position.line;
    if (!uses_it || sign.position.column > before.start.position.column)
      refuse(sign,
             "a line break ends a statement; to go on from the line before, put the whole in brackets, and "
             "else write w = before this");
  }

  /// An ordinary variable may be assigned again.
  void require_free(const Token& name, bool declares) const {
    const std::string& word = name.text;
    const auto unless = [&](bool is_taken, const char* by) {
      if (is_taken) refuse(name, fmt::format("the name '{}' is taken by {}; choose another", word, by));
    };
    const bool is_reserved = !holds(later_words, word);
    unless(is_reserved && find_entry(builtin_names(), word) != nullptr, "a value that every formula has");
    unless(is_reserved && (holds(function_names(), word) || holds(declaration_words, word)), "a function");
    unless(find_entry(formula_.declarations, word) != nullptr, "a declaration");
    unless(declares && is_reserved && scope_.contains(word), "an earlier value");
    unless(declares && holds(names_of_calls, word), "a tensor or an option that every attention has");
  }

  void declare(const Token& name) {
    const Token word = take();
    const auto kind = static_cast<Declaration::Kind>(std::ranges::find(declaration_words, word.text) -
                                                     declaration_words.begin());
    const std::vector<Expr> given = arguments();
    if (given.size() != (kind == Declaration::table ? 2 : 1))
      refuse(word, kind == Declaration::table
                       ? "table takes a size and a start, as in table(32, 0)"
                       : fmt::format("{0} takes one value to start at, as in {0}(1)", word.text));
    const Node start = given.back().node();
    if (kind == Declaration::option && start.op != Op::number)
      refuse(word, "an option's value must be a number");
    if (!is_made_of(given.back(), head) || reads_causal(given.back()))
      refuse(word, "a start may use only numbers, options, h, heads and d");
    if (kind == Declaration::table && (given[0].node().level != Level::constant || reads_causal(given[0])))
      refuse(word, "a table's size must be a constant, and the same in every call");
    if (peek().kind == Token::symbol)
      refuse(peek(), "a declaration stands alone; use its name in the next statement");

    constexpr Level levels[] = {Level::constant, Level::head, Level::head, Level::token};
    const int input = first_declared + static_cast<int>(formula_.declarations.size());
    graph_.position = name.position;
    give_name(name.text, graph_.input(input, levels[kind], kind != Declaration::option));
    formula_.declarations.push_back({name.text, kind, word.position, given.back().id,
                                     kind == Declaration::table ? given[0].id : no_node});
  }

  Expr comparison() {
    Expr left = operations(2);
    Expr all;
    while (const Spelling* sign = next_operator(1)) {
      const Token token = take();
      const Expr right = operations(2);
      const Expr holds_here = build(token, sign->op, left, right);
      all = all ? build(token, Op::multiply, all, holds_here) : holds_here;
      left = right;
    }
    return all ? all : left;
  }

  /// Sums, or at precedence 3 products.
  Expr operations(int precedence) {
    const auto operand = [&] { return precedence == 2 ? operations(3) : unary(); };
    Expr left = operand();
    while (const Spelling* sign = next_operator(precedence)) {
      const Token token = take();
      const Expr right = operand();
      const bool is_lag = sign->op == Op::subtract && left.id == query_place && right.id == key_place;
      left = is_lag ? graph_.at(lag) : build(token, sign->op, left, right);
    }
    return left;
  }

  /// Every way of nesting passes through here.
  Expr unary() {
    if (++depth_ > most_nesting)
      refuse(peek(),
             fmt::format("this is nested deeper than the limit of {}; name some of its parts", most_nesting));
    const Token token = peek();
    Expr value;
    if (accept("-")) {
      value = build(token, Op::negate, unary());
    } else if (accept("+")) {
      value = unary();
    } else {
      value = indexed();
      if (const Token sign = peek(); accept("**")) value = build(sign, Op::power, value, unary());
    }
    --depth_;
    return value;
  }

  Expr indexed() {
    const Token start = peek();
    const Expr value = atom();
    const Token bracket = peek();
    if (!accept("[")) {
      if (is_table(value))
        refuse(start,
               fmt::format("'{0}' is a table; read it as {0}[lag], or by an index made of lag", start.text));
      return value;
    }
    const Token first = peek();
    const Expr index = comparison();
    expect("]");
    graph_.position = bracket.position;
    if (is_table(value)) {
      if (!is_made_of(index, lag)) refuse(first, "a table's index may depend only on lag and constants");
      return graph_.apply(Op::lookup, value, index);
    }
    if (value.node().level != Level::token) refuse(bracket, "only a table or a token value takes an index");
    if (index.id != query_place && index.id != key_place)
      refuse(first, "a token value is read at [i] or at [j]");
    return graph_.apply(index.id == query_place ? Op::at_query : Op::at_key, value);
  }

  Expr atom() {
    if (accept("(")) {
      const Expr value = comparison();
      expect(")");
      return value;
    }
    if (peek().kind != Token::number && peek().kind != Token::name) refuse_next("a value");
    const Token token = take();
    graph_.position = token.position;
    if (token.kind == Token::number) return graph_.number(token.value);
    if (holds(declaration_words, token.text))
      refuse(token, fmt::format("{0} needs a statement of its own, as in a = {0}(…)", token.text));
    if (holds(function_names(), token.text) && !scope_.contains(token.text)) return function(token);
    if (!scope_.contains(token.text)) refuse_unknown(token);
    last_use_[scope_.at(token.text)] = token;
    return graph_.at(scope_.at(token.text));
  }

  Expr function(const Token& name) {
    std::vector<Expr> given = arguments();
    const int count = static_cast<int>(given.size());
    given.resize(3);
    if (name.text == "mean" && count == 1) return build(name, Op::sum, given[0]) / graph_.at(key_count);
    if (name.text == "min" && count == 1) return -build(name, Op::max, -given[0]);
    for (const Spelling& spelling : spellings()) {
      if (spelling.name == name.text && spelling.operands == count)
        return build(name, spelling.op, given[0], given[1], given[2]);
    }
    const bool is_extreme = name.text == "min" || name.text == "max";
    const char* wanted = name.text == "where" ? "three arguments"
                         : is_extreme         ? "one or two arguments"
                                              : "one argument";
    refuse(name, fmt::format("{} takes {}, not {}", name.text, wanted, count));
  }

  std::vector<Expr> arguments() {
    expect("(");
    std::vector<Expr> given;
    while (!accept(")")) {
      given.push_back(comparison());
      if (peek().text != ")" && !accept(",")) refuse_next("')'");
    }
    return given;
  }

  /// Token values go only with each other and with what a head keeps fixed.
  Expr build(const Token& at, Op op, Expr a, Expr b = {}, Expr c = {}) {
    if (op == Op::cumsum && a.node().level != Level::token)
      refuse(at,
             "cumsum runs along the tokens, so it takes token values with no index; along a row use before "
             "or after");
    graph_.position = at.position;
    const Expr result = graph_.apply(op, a, b, c);
    for (const Expr operand : {a, b, c}) {
      if (operand && result.node().level != Level::token) require_indexed(operand, at);
    }
    if (graph_.size() > most_nodes)
      refuse(at, fmt::format("the formula has more than the limit of {} values and operations; shorten it",
                             most_nodes));
    return result;
  }

  void require_indexed(Expr value, const Token& user) const {
    if (value.node().level != Level::token) return;
    if (!last_use_.contains(value.id))
      refuse(user, "this uses a value that each token has; read it at [i] or at [j]");
    const Token& name = last_use_.at(value.id);
    refuse(name, fmt::format("'{0}' is a token value; write {0}[i] for the query's or {0}[j] for the key's",
                             name.text));
  }

  bool is_table(Expr x) const {
    const Node& node = x.node();
    return node.op == Op::input && node.input() >= first_declared &&
           formula_.declarations[node.input() - first_declared].kind == Declaration::table;
  }
  /// Of that input and constants alone.
  bool is_made_of(Expr x, Builtin input) const {
    const auto is_allowed = [&](Id id) {
      return graph_[id].op != Op::input || id == input || graph_[id].level == Level::constant;
    };
    return !x.node().is_reduced && std::ranges::all_of(graph_.needed_by({x.id}), is_allowed);
  }

  bool reads_causal(Expr x) const { return std::ranges::count(graph_.needed_by({x.id}), Id{is_causal}) > 0; }

  void give_name(const std::string& name, Expr value) {
    scope_[name] = value.id;
    formula_.names.emplace(value.id, name);
  }

  const Token& peek(std::size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  Token take() { return tokens_[next_++]; }
  bool accept(std::string_view symbol) {
    const bool is_next = peek().text == symbol;
    if (is_next) ++next_;
    return is_next;
  }
  void expect(std::string_view symbol) {
    if (!accept(symbol)) refuse_next(fmt::format("'{}'", symbol));
  }
  const Spelling* next_operator(int precedence) const {
    for (const Spelling& spelling : spellings()) {
      if (spelling.precedence == precedence && spelling.name == peek().text) return &spelling;
    }
    return nullptr;
  }

  [[noreturn]] void refuse(const Token& at, const std::string& why) const {
    formula_.source.refuse(at.position, why);
  }
  /// For a word that Python or PyTorch has, and formulas do not.
  void refuse_if_foreign(const Token& word) const {
    if (const std::string hint = hint_for(word.text); !hint.empty() && !scope_.contains(word.text))
      refuse(word, fmt::format("unknown name '{}'; {}", word.text, hint));
  }
  [[noreturn]] void refuse_next(const std::string& wanted) const {
    if (peek().kind == Token::name) refuse_if_foreign(peek());
    const bool is_end = peek().kind == Token::end_of_statement || peek().kind == Token::end_of_text;
    refuse(peek(), fmt::format("expected {}, but {}", wanted,
                               is_end ? "the statement ends" : "found '" + peek().text + "'"));
  }
  [[noreturn]] void refuse_unknown(const Token& name) const {
    refuse_if_foreign(name);
    std::vector<std::string> values;
    for (const auto& entry : scope_) values.push_back(entry.first);
    std::vector<std::string> functions = function_names();
    functions.insert(functions.end(), declaration_words.begin(), declaration_words.end());
    const bool is_called = peek().text == "(";
    const std::vector<std::string>& known = is_called ? functions : values;
    refuse(name, fmt::format("unknown name '{}'{} the {} are {}", name.text, did_you_mean(name.text, known),
                             is_called ? "functions" : "names so far", listed(known)));
  }

  Formula formula_;
  Graph& graph_ = formula_.graph;  // in which a Builtin is also its node's Id
  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  int depth_ = 0;
  std::map<std::string, Id> scope_;
  std::map<Id, Token> last_use_;  // by name
};

}  // namespace

Formula parse(const Source& source) { return Parser(source).run(); }

}  // namespace tacet::internal::formula
