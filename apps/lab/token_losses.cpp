#include "apps/lab/token_losses.h"

#include <nlohmann/json.hpp>

#include "apps/report/table.h"
#include "engine/check.h"
#include "kernels/math/number.h"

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

}  // namespace

Json loss_by_position(const Score& score) {
  const Index length = std::ssize(score.places);
  const Index stretch = kernels::ceil_div(length, 32);
  Json found{{"position", Json::array()}, {"loss", Json::array()}};
  for (Index first = 0; first < length; first += stretch) {
    const Index end = std::min(first + stretch, length);
    Score::Place total;
    for (Index place = first; place < end; ++place) {
      total.loss_sum += score.places[place].loss_sum;
      total.tokens += score.places[place].tokens;
    }
    if (total.tokens == 0) continue;
    found["position"].push_back(static_cast<double>(first + end - 1) / 2);
    found["loss"].push_back(total.loss_sum / static_cast<double>(total.tokens));
  }
  return found;
}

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
    const std::string token =
        with_escapes(tokenizer_.bytes(scores.ids[i]), [](char32_t c) { return c == 0; });
    row = {token, std::to_string(scores.ids[i]), csv_number(scores.loss[i]), csv_number(scores.entropy[i]),
           std::to_string(scores.correct[i])};
    for (Index head = 0; head < heads_; ++head) row.push_back(csv_number(scores.masses[i * heads_ + head]));
  }
  file_.write(format_csv(rows));
}

}  // namespace tacet::apps
