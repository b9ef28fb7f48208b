#include "tests/virtual_card/ptx.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace tacet::virtual_card {
namespace {

using Text = std::string_view;
constexpr std::size_t nowhere = Text::npos;
constexpr Text spaces = " \t\r\n";

std::vector<Text> words_of(Text text, Text separators = " \t\r\n,(){}[]=;") {
  std::vector<Text> words;
  for (std::size_t first = 0; (first = text.find_first_not_of(separators, first)) != nowhere;) {
    words.push_back(text.substr(first, text.find_first_of(separators, first) - first));
    first += words.back().size();
  }
  return words;
}

bool is_number(Text word) { return std::isdigit(word[0]) != 0 || word[0] == '-'; }

/// Floats are written as their bits, in hexadecimal after `0f` or `0d`.
std::uint64_t number_in(Text word) {
  const bool is_float = word.size() > 2 && word[0] == '0' && Text("fFdD").find(word[1]) != nowhere;
  return std::stoull(std::string(word.substr(is_float ? 2 : 0)), nullptr, is_float ? 16 : 0);
}

/// `.param .align 8 .b8 NAME[16]`, `.local .b64 NAME` and their like.
struct Declaration {
  Text name;
  std::size_t bytes = 0;
  std::vector<Text> values;

  explicit Declaration(Text text) {
    const std::vector<Text> words = words_of(text);
    const auto is_name = [](Text word) { return word[0] != '.' && !is_number(word); };
    const auto named = std::find_if(words.begin(), words.end(), is_name);
    name = *named;
    values.assign(named + 1, words.end());
    bytes = number_in(named[-1].substr(2)) / 8;
    if (values.empty()) return;
    bytes *= number_in(values[0]);
    values.erase(values.begin());
  }
};

/// A function's result, if it has one, and then its parameters.
std::vector<Declaration> parameters_in(Text header) {
  std::vector<Declaration> found;
  for (std::size_t first = 0; (first = header.find(".param", first)) != nowhere; ++first)
    found.emplace_back(header.substr(first, header.find_first_of(",)", first) - first));
  return found;
}

}  // namespace

Opcode::Opcode(Text text) {
  const std::vector<Text> words = words_of(text, ".");
  name_ = words[0];
  modifiers_.assign(words.begin() + 1, words.end());
}

bool Opcode::take(Text modifier) { return take_one_of({modifier}) == 0; }

int Opcode::take_one_of(std::initializer_list<Text> choices) {
  const auto found = std::find_first_of(modifiers_.begin(), modifiers_.end(), choices.begin(), choices.end());
  if (found == modifiers_.end()) return -1;
  const auto place = std::find(choices.begin(), choices.end(), *found) - choices.begin();
  modifiers_.erase(found);
  return static_cast<int>(place);
}

/// Turns the body of one function into instructions. A call gets a decoder of its own.
class Decoder {
 public:
  Decoder(const Module& module, Kernel& kernel) : module_(module), kernel_(kernel) {}

  void bind(Text name, int number) { scopes_.back()[name] = number; }

  int constant(std::uint64_t value) {
    const auto [found, is_new] = constants_.try_emplace(value, kernel_.registers);
    if (is_new) kernel_.constants.emplace_back(kernel_.registers++, value);
    return found->second;
  }

  /// Every `ret` becomes a jump to the end.
  void decode(Text body) {
    for (Text statement : words_of(body, ";")) {
      statement = after_braces_and_labels(statement);
      if (statement.empty()) continue;
      if (statement[0] == '.') {
        declare(statement);
      } else {
        add_instruction(statement);
      }
    }
    labels_["ret"] = static_cast<int>(kernel_.code.size());
    for (const auto& [place, label] : jumps_) kernel_.code[place].target = labels_.at(label);
  }

 private:
  Text after_braces_and_labels(Text statement) {
    while (true) {
      statement.remove_prefix(std::min(statement.find_first_not_of(spaces), statement.size()));
      std::size_t length = 1;
      if (statement.starts_with('{')) {
        scopes_.emplace_back();
      } else if (statement.starts_with('}')) {
        scopes_.pop_back();
      } else if (statement.starts_with('$')) {
        length = statement.find(':') + 1;
        labels_[statement.substr(0, length - 1)] = static_cast<int>(kernel_.code.size());
      } else {
        return statement;
      }
      statement.remove_prefix(length);
    }
  }

  void declare(Text statement) {
    const std::vector<Text> words = words_of(statement);
    if (words[0] == ".reg") {
      for (std::size_t i = 2; i < words.size(); ++i) {
        const std::size_t range =
            words[i].find('<');  // `%r<9>` declares %r0 to %r8, numbered when first used
        if (range == nowhere) bind(words[i], kernel_.registers++);
        if (range != nowhere) ranges_.push_back(words[i].substr(0, range));
      }
    } else if (words[0] == ".local" ||
               words[0] == ".param") {  // a call's arguments pass through local memory
      const Declaration variable(statement);
      bind(variable.name, constant(start_of(Space::local) + kernel_.local_bytes));
      kernel_.local_bytes += (variable.bytes + 15) / 16 * 16;
    } else if (words[0] != ".pragma") {
      throw Fault(fmt::format("unknown directive `{}`", statement));
    }
  }

  int register_of(Text name) {
    if (is_number(name)) return constant(number_in(name));
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) return found->second;
    }
    if (const auto found = module_.variables_.find(name); found != module_.variables_.end())
      return constant(found->second);
    const Text stem = name.substr(0, name.find_first_of("0123456789"));
    if (name != "_" && std::count(ranges_.begin(), ranges_.end(), stem) == 0)
      throw Fault(fmt::format("unknown operand `{}`", name));
    return scopes_.front()[name] = kernel_.registers++;
  }

  void add_instruction(Text statement) {
    std::vector<Text> words = words_of(statement, " \t\r\n,(){}[]|");
    Instruction instruction;
    if (words[0][0] == '@') {
      instruction.guard_negated = words[0][1] == '!';
      instruction.guard = register_of(words[0].substr(instruction.guard_negated ? 2 : 1));
      words.erase(words.begin());
    }
    std::string name(words[0]);
    words.erase(words.begin());
    if (name == "call.uni" && instruction.guard < 0) return paste_call(words);
    if (name == "bra" || name == "bra.uni" || name == "ret") {
      instruction.flow = Flow::branch;
      jumps_.emplace_back(kernel_.code.size(), name == "ret" ? "ret" : words[0]);
    } else {
      if (name.starts_with("mov.") && words.size() == 3)
        name.replace(0, 3, statement.find('{') < statement.find(',') ? "unpack" : "pack");
      choose_function(name, instruction, statement);
      for (const Text word : words) {
        const std::size_t plus = word.find('+');
        const std::uint64_t offset = plus == nowhere ? 0 : number_in(word.substr(plus + 1));
        instruction.operands.push_back(
            {register_of(word.substr(0, plus)), static_cast<std::int32_t>(offset)});
      }
      if (name.find(".aligned") != nowhere) instruction.operands.push_back({constant(all_lanes)});
    }
    kernel_.code.push_back(std::move(instruction));
    kernel_.source.push_back(statement);
  }

  static void choose_function(Text name, Instruction& instruction, Text statement) {
    const bool has_two_results = statement.find('|') != nowhere;
    for (const auto decode : {decode_transfer, decode_collective, decode_arithmetic}) {
      Opcode opcode(name);
      if (has_two_results && opcode.name() != "shfl") break;
      instruction.execute = decode(opcode, instruction);
      if (instruction.execute != nullptr && opcode.is_used_up()) return;
    }
    throw Fault(fmt::format("unknown instruction `{}`", statement));
  }

  /// `words` are the result's name, if there is one, the function's, and the arguments'.
  void paste_call(std::vector<Text> words) {
    const auto is_function = [&](Text word) { return module_.functions_.contains(word); };
    const auto name = std::find_if(words.begin(), words.end(), is_function);
    if (name == words.end()) throw Fault("a call of a function that the module does not define");
    const Module::Function& function = module_.functions_.find(*name)->second;
    words.erase(name);
    Decoder callee(module_, kernel_);
    const std::vector<Declaration> parameters = parameters_in(function.header);
    for (std::size_t i = 0; i < parameters.size(); ++i)
      callee.bind(parameters[i].name, register_of(words.at(i)));
    callee.decode(function.body);
  }

  const Module& module_;
  Kernel& kernel_;
  std::vector<std::map<Text, int>> scopes_{{{"%tid.x", thread_register}, {"%ctaid.x", block_register}}};
  std::vector<Text> ranges_;
  std::map<std::uint64_t, int> constants_;
  std::map<Text, int> labels_;
  std::vector<std::pair<std::size_t, Text>> jumps_;
};

/// nvcc starts every definition at the start of a line, and indents all that lies within a function.
Module::Module(std::string text, GlobalMemory& memory) : text_(std::move(text)) {
  for (std::size_t comment = 0; (comment = text_.find("//", comment)) != nowhere;) {
    const std::size_t length = std::min(text_.find('\n', comment), text_.size()) - comment;
    text_.replace(comment, length, length, ' ');
  }
  const Text all = text_;
  for (std::size_t first = 0; (first = all.find("\n.", first)) != nowhere; ++first) {
    const Text line = all.substr(first + 1, all.find('\n', first + 1) - first - 1);
    if (line.find(".entry") == nowhere && line.find(".func") == nowhere) {
      declare_variable(line, memory);
      continue;
    }
    const std::size_t open = all.find_first_of("{;", first);
    if (all[open] == ';') continue;  // only a declaration
    const std::size_t close = all.rfind('}', all.find("\n.", open));
    const Text header = all.substr(first, open - first);
    const Text name = words_of(header.substr(0, header.rfind('('))).back();
    functions_[std::string(name)] = {header, all.substr(open + 1, close - open - 1)};
    first = close;
  }
}

void Module::declare_variable(Text line, GlobalMemory& memory) {
  if (line.starts_with(".extern .shared")) variables_[std::string(Declaration(line).name)] = 0;
  if (!line.starts_with(".global") || line.find(" .b8 ") == nowhere) return;
  const Declaration table(line);
  const Address start = variables_[std::string(table.name)] = memory.allocate(table.bytes);
  std::byte* bytes = memory.touch(start, table.bytes, Access::write);
  std::memset(bytes, 0, table.bytes);
  for (const Text value : table.values) *bytes++ = static_cast<std::byte>(number_in(value));
}

Kernel Module::decode(const std::string& name) const {
  const Function& function = functions_.at(name);
  Kernel kernel;
  Decoder decoder(*this, kernel);
  const std::vector<Declaration> parameters = parameters_in(function.header);
  if (parameters.size() > 1) throw Fault("a kernel of several parameters is not modelled");
  for (const Declaration& parameter : parameters) {
    decoder.bind(parameter.name, decoder.constant(start_of(Space::param)));
    kernel.parameter_bytes = parameter.bytes;
  }
  if (const std::size_t bound = function.header.find(".maxntid"); bound != nowhere)
    kernel.most_threads = number_in(words_of(function.header.substr(bound))[1]);
  decoder.decode(function.body);
  kernel.code.push_back({.flow = Flow::exit});
  kernel.source.emplace_back("the end");
  return kernel;
}

}  // namespace tacet::virtual_card
