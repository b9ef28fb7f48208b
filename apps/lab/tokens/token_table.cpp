#include "apps/lab/tokens/token_table.h"

#include "apps/report/csv.h"
#include "engine/check.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::apps {
namespace {

constexpr std::string_view first_columns = "token,id,loss,entropy,correct";

const std::string& replaceable(const std::string& path) {
  require(!path.empty(), "--per-token needs the name of a file");
  if (!internal::path_exists(path)) return path;
  const internal::InputFile file(path);
  std::string start(std::min<std::size_t>(file.size(), first_columns.size()), ' ');
  file.read(0, start.data(), start.size());
  require(start.empty() || start == first_columns,
          "'{}' holds something else than an earlier --per-token table; choose another name", path);
  return path;
}

/// A byte that is only part of a character is written as \xNN, and so is a NUL.
std::string token_text(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const internal::CodePoint point = internal::first_code_point(bytes);
    const bool is_plain = point.state == internal::CodePoint::State::whole && point.value != 0;
    text += is_plain ? std::string(bytes.substr(0, point.bytes))
                     : fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes[0]));
    bytes.remove_prefix(is_plain ? point.bytes : 1);
  }
  return text;
}

}  // namespace

TokenTable::TokenTable(const std::string& path, const ModelConfig& model, const Tokenizer& tokenizer)
    : file_(replaceable(path)), tokenizer_(tokenizer), heads_(model.layers * model.heads) {
  std::string header(first_columns);
  for (Index head = 0; head < heads_; ++head)
    header += fmt::format(",mass_{}_{}", head / model.heads, head % model.heads);
  file_.write(header + '\n');
}

void TokenTable::add(const TokenScores& scores, Index first) {
  std::vector<std::vector<std::string>> rows;
  for (Index i = first; i < scores.size(); ++i) {
    std::vector<std::string>& row = rows.emplace_back();
    row = {token_text(tokenizer_.bytes(scores.ids[i])), std::to_string(scores.ids[i]),
           csv_number(scores.loss[i]), csv_number(scores.entropy[i]), std::to_string(scores.correct[i])};
    for (Index head = 0; head < heads_; ++head) row.push_back(csv_number(scores.masses[i * heads_ + head]));
  }
  file_.write(format_csv(rows));
}

}  // namespace tacet::apps
