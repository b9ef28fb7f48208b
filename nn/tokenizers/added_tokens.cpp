#include "nn/tokenizers/added_tokens.h"

#include <algorithm>

#include "engine/check.h"
#include "nn/tokenizers/unicode.h"

namespace tacet::internal {
namespace {

std::string_view without_last_spaces(std::string_view text) {
  while (!text.empty() && is_white_space(last_code_point(text).value))
    text.remove_suffix(last_code_point(text).bytes);
  return text;
}

std::string_view without_first_spaces(std::string_view text) {
  while (!text.empty() && is_white_space(first_code_point(text).value))
    text.remove_prefix(first_code_point(text).bytes);
  return text;
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(const std::vector<AddedToken>& tokens, bool composes)
    : composes_(composes) {
  for (const AddedToken& token : tokens) {
    require(!composes || !token.normalized || nfc(token.content) == token.content,
            "the added token '{}' is marked as normalized, but is not in NFC", token.content);
    Table& table = token.normalized ? normalized_ : raw_;
    table.tokens[token.content] = token;
    table.lengths.at(static_cast<unsigned char>(token.content[0])).insert(token.content.size());
    bool crosses = token.rstrip;
    for_each_code_point(token.content,
                        [&](char32_t letter, std::size_t) { crosses |= is_white_space(letter); });
    if (crosses) crossing_.push_back(token);
  }
}

const AddedToken* AddedTokenFinder::Table::longest_at_start(std::string_view text) const {
  for (const std::size_t length : lengths.at(static_cast<unsigned char>(text[0]))) {
    const auto found = tokens.find(text.substr(0, length));
    if (found != tokens.end()) return &found->second;
  }
  return nullptr;
}

void AddedTokenFinder::Table::split(std::string_view text, const Visit& on_token,
                                    const Visit& on_text) const {
  std::size_t done = 0;
  for (std::size_t place = 0; place < text.size() && !tokens.empty();) {
    const AddedToken* token = longest_at_start(text.substr(place));
    if (token == nullptr) {
      ++place;
      continue;
    }
    std::string_view before = done < place ? text.substr(done, place - done) : "";
    if (token->lstrip) before = without_last_spaces(before);
    if (!before.empty()) on_text(before);
    on_token(token->content);
    place += token->content.size();
    done = token->rstrip ? text.size() - without_first_spaces(text.substr(place)).size() : place;
  }
  if (done < text.size()) on_text(text.substr(done));
}

void AddedTokenFinder::split(std::string_view text, const Visit& on_token, const Visit& on_text) const {
  raw_.split(text, on_token, [&](std::string_view rest) {
    normalized_.split(composes_ ? std::string_view(nfc(rest)) : rest, on_token, on_text);
  });
}

bool AddedTokenFinder::may_cross(std::string_view text, std::size_t place) const {
  return std::any_of(crossing_.begin(), crossing_.end(), [&](const AddedToken& token) {
    const std::size_t first = place - std::min(place, token.content.size());
    const std::size_t end = place + token.content.size();
    const std::string_view near = text.substr(first, end - first);
    const bool may_appear = composes_ && token.normalized && !is_ascii(near);
    return end > text.size() || may_appear || near.find(token.content) != std::string_view::npos;
  });
}

}  // namespace tacet::internal
