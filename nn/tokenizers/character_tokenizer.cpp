// One token for each byte, or for each Unicode code point.
#include "engine/check.h"
#include "nn/tokenizers/unicode.h"
#include "nn/tokenizers/vocabulary.h"

namespace tacet::internal {
namespace {

class ByteTokenizer final : public ListedTokenizer {
 public:
  ByteTokenizer() : ListedTokenizer({"byte"}) {}

  Index size() const override { return 256; }

  std::vector<std::int32_t> encode(std::string_view text) const override {
    const auto* first = reinterpret_cast<const unsigned char*>(text.data());
    return {first, first + text.size()};
  }

  std::string bytes(Index id) const override {
    require_id(id);
    return {static_cast<char>(id)};
  }
};

class CharacterTokenizer final : public ListedTokenizer {
 public:
  explicit CharacterTokenizer(std::vector<std::string> characters)
      : ListedTokenizer({"char", std::move(characters)}) {
    std::int32_t id = 0;
    for (const std::string& token : vocabulary().tokens) {
      const CodePoint point = first_code_point(token.empty() ? "\xFF" : token);
      require(point.state == CodePoint::State::whole && point.bytes == token.size(),
              "token {} is not one character", id);
      if (point.value >= ids_.size()) ids_.resize(point.value + 1, -1);
      require(ids_[point.value] < 0, "the character {} is listed twice", character_name(point.value));
      ids_[point.value] = id++;
    }
  }

  std::vector<std::int32_t> encode(std::string_view text) const override {
    require_utf8(text);
    std::vector<std::int32_t> ids;
    ids.reserve(text.size());
    for_each_code_point(text, [&](char32_t value, std::size_t) {
      if (value >= ids_.size() || ids_[value] < 0)
        fail("the vocabulary lacks the character {}; remove it, or train anew and {}", character_name(value),
             advice().use_bytes);
      ids.push_back(ids_[value]);
    });
    return ids;
  }

  std::string bytes(Index id) const override {
    require_id(id);
    return vocabulary().tokens[id];
  }

 private:
  std::vector<std::int32_t> ids_;  // by code point; −1 for none
};

}  // namespace

std::shared_ptr<const Tokenizer> byte_tokenizer() { return std::make_shared<ByteTokenizer>(); }

std::shared_ptr<const Tokenizer> character_tokenizer(std::vector<std::string> characters) {
  return std::make_shared<CharacterTokenizer>(std::move(characters));
}

std::vector<std::string> characters_of(const TextPieces& text) {
  std::vector<std::uint8_t> seen(0x110000);
  text([&](std::string_view piece) {
    for_each_code_point(piece, [&](char32_t value, std::size_t) { seen[value] = 1; });
  });
  std::vector<std::string> characters;
  for (char32_t value = 0; value < seen.size(); ++value) {
    if (seen[value] != 0) append_utf8(characters.emplace_back(), value);
  }
  return characters;
}

}  // namespace tacet::internal
