// One token for each word, as the off-switch paper prepares WikiText: words are split at white space, rare
// ones become <unk>, and heading lines are dropped.
#include <algorithm>
#include <limits>
#include <unordered_map>

#include "engine/check.h"
#include "nn/tokenizers/unicode.h"
#include "nn/tokenizers/vocabulary.h"

namespace tacet::internal {
namespace {

constexpr Index fewest_sightings = 5;

std::vector<std::string_view> words_of_line(std::string_view line) {
  std::vector<std::string_view> words;
  std::size_t begin = std::string_view::npos;
  const auto end_word = [&](std::size_t end) {
    if (begin < end) words.push_back(line.substr(begin, end - begin));
    begin = std::string_view::npos;
  };
  for_each_code_point(line, [&](char32_t value, std::size_t offset) {
    if (is_white_space(value)) {
      end_word(offset);
    } else {
      begin = std::min(begin, offset);
    }
  });
  end_word(line.size());
  return words;
}

template <class Visit>
void for_each_word(std::string_view text, Visit visit) {
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    const std::vector<std::string_view> words = words_of_line(text.substr(begin, end - begin));
    const bool heading = words.size() >= 3 && words.front() == "=" && words.back() == "=";
    if (!heading) std::for_each(words.begin(), words.end(), visit);
  }
}

class WordTokenizer final : public ListedTokenizer {
 public:
  explicit WordTokenizer(std::vector<std::string> words) : ListedTokenizer({"word", std::move(words)}) {
    std::int32_t id = 0;
    // WikiText has <unk> as a word of its own. The later entry wins, so both kinds of rare word share it.
    for (const std::string& word : vocabulary().tokens) ids_[word] = id++;
    require(ids_.contains(unknown_word), "it has no {}", unknown_word);
  }

  std::vector<std::int32_t> encode(std::string_view text) const override {
    require_utf8(text);
    const std::int32_t unknown = ids_.at(unknown_word);
    std::vector<std::int32_t> ids;
    for_each_word(text, [&](std::string_view word) {
      const auto found = ids_.find(word);
      ids.push_back(found != ids_.end() ? found->second : unknown);
    });
    return ids;
  }

  std::string bytes(Index id) const override {
    require_id(id);
    return " " + vocabulary().tokens[id];
  }

  /// Whole lines; or, as some corpora are one endless line, whole words if neither part can be a heading.
  std::size_t settled(std::string_view text) const override {
    if (const std::size_t end = text.rfind('\n'); end != std::string_view::npos) return end + 1;
    const std::vector<std::string_view> words = words_of_line(text);
    if (words.empty() || words.front() == "=") return 0;
    const auto last = std::find_if(words.rbegin(), words.rend(), [](auto word) { return word != "="; });
    return last->data() - text.data();
  }

 private:
  std::unordered_map<std::string_view, std::int32_t> ids_;
};

std::unordered_map<std::string, Index> count_first_words(const TextPieces& text, Index limit) {
  std::unordered_map<std::string, Index> counts;
  text([&](std::string_view piece) {
    for_each_word(piece, [&](std::string_view word) {
      if (limit-- > 0) ++counts[std::string(word)];
    });
  });
  return counts;
}

}  // namespace

std::shared_ptr<const Tokenizer> word_tokenizer(std::vector<std::string> words) {
  return std::make_shared<WordTokenizer>(std::move(words));
}

std::vector<std::string> common_words_of(const TextPieces& text, bool hold_out) {
  Index total = 0;
  if (hold_out)
    text([&](std::string_view piece) { for_each_word(piece, [&](std::string_view) { ++total; }); });
  const Index limit = hold_out ? training_share(total) : std::numeric_limits<Index>::max();

  std::vector<std::pair<Index, std::string>> common;
  for (const auto& [word, count] : count_first_words(text, limit)) {
    if (count >= fewest_sightings) common.emplace_back(-count, word);
  }
  require(!common.empty(), "no word is seen {} times in the training text; give more text, or {}",
          fewest_sightings, advice().use_characters);
  std::sort(common.begin(), common.end());
  std::vector<std::string> words{"<pad>", unknown_word, "<bos>", "<eos>"};
  for (auto& entry : common) words.push_back(std::move(entry.second));
  return words;
}

}  // namespace tacet::internal
