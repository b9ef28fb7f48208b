// The tokenizer of token files whose own is unknown. Its text is the ids, written as numbers.
#include <algorithm>
#include <charconv>

#include "engine/check.h"
#include "nn/tokenizers/vocabulary.h"

namespace tacet::internal {
namespace {

constexpr std::string_view between_ids = " ,\t\r\n";

std::vector<std::string> numbers_below(std::size_t size) {
  std::vector<std::string> numbers(size);
  for (std::size_t id = 0; id < size; ++id) numbers[id] = std::to_string(id);
  return numbers;
}

class IdTokenizer final : public ListedTokenizer {
 public:
  explicit IdTokenizer(std::size_t size) : ListedTokenizer({"ids", numbers_below(size)}) {}

  std::vector<std::int32_t> encode(std::string_view text) const override {
    std::vector<std::int32_t> ids;
    std::size_t begin = text.find_first_not_of(between_ids);
    while (begin != std::string_view::npos) {
      const std::size_t end = std::min(text.find_first_of(between_ids, begin), text.size());
      ids.push_back(id_of(text.substr(begin, end - begin)));
      begin = text.find_first_not_of(between_ids, end);
    }
    return ids;
  }

  std::string bytes(Index id) const override {
    require_id(id);
    return " " + std::to_string(id);
  }

  std::size_t settled(std::string_view text) const override {
    const std::size_t end = text.find_last_of(between_ids);
    return end == std::string_view::npos ? 0 : end + 1;
  }

 private:
  std::int32_t id_of(std::string_view word) const {
    std::int32_t id = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), id);
    require(
        error == std::errc() && end == word.data() + word.size(),
        "the model was trained on token files with no tokenizer, so it reads only ids; give numbers, as in "
        "'17 4 9', or a token file");
    require_id(id);
    return id;
  }
};

}  // namespace

std::shared_ptr<const Tokenizer> id_tokenizer(std::size_t size) {
  return std::make_shared<IdTokenizer>(size);
}

}  // namespace tacet::internal
