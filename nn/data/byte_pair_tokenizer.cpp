// GPT-2's byte-pair encoding. A pattern cuts the text into chunks, roughly words. Each chunk starts as one
// token for each byte, and neighbours are then merged, in the order in which the merges were learned.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "engine/check.h"
#include "nn/data/unicode.h"
#include "nn/data/vocabulary.h"

namespace tacet::internal {
namespace {

class ChunkPattern {
 public:
  ChunkPattern() {
    // White space is spelled out, because PCRE2's \s also takes U+180E, and Hugging Face's does not.
    const std::string pattern = fmt::format(
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^{0}\p{{L}}\p{{N}}]+|[{0}]+(?![^{0}])|[{0}]+)",
        R"(\t-\r\x{85}\p{Z})");
    int error = 0;
    PCRE2_SIZE place = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                              PCRE2_UTF | PCRE2_ANCHORED, &error, &place, nullptr));
    if (!code_) throw std::runtime_error("this PCRE2 library was built without Unicode");
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // only for speed, so it may fail
  }

  /// `text` is valid UTF-8.
  template <class Visit>
  void for_each_chunk(std::string_view text, Visit visit) const {
    const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    while (!text.empty()) {
      if (pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                      PCRE2_NO_UTF_CHECK, match.get(), nullptr) < 0)
        throw std::runtime_error("PCRE2 could not split the text");
      const std::size_t length = pcre2_get_ovector_pointer(match.get())[1];
      visit(text.substr(0, length));
      text.remove_prefix(length);
    }
  }

 private:
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code_{nullptr, pcre2_code_free};
};

/// GPT-2's files spell each byte as a visible character: itself if it is one, else the next from U+0100.
std::vector<char32_t> byte_spellings() {
  std::vector<char32_t> spellings;
  for (char32_t byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    spellings.push_back(visible ? byte : spare++);
  }
  return spellings;
}

std::vector<AddedToken> added_tokens_of(const Vocabulary& vocabulary) {
  const std::vector<std::string>& tokens = vocabulary.tokens;
  if (vocabulary.added) return *vocabulary.added;
  if (std::find(tokens.begin(), tokens.end(), end_of_text) == tokens.end()) return {};
  return {{std::string(end_of_text)}};
}

class BytePairTokenizer final : public ListedTokenizer {
 public:
  explicit BytePairTokenizer(Vocabulary lists)
      : ListedTokenizer(std::move(lists)), finder_(added_tokens_of(vocabulary())) {
    Ids ids;
    for (const std::string& token : vocabulary().tokens)
      require(ids.emplace(token, static_cast<std::int32_t>(ids.size())).second, "a token is listed twice");
    for (const AddedToken& token : added_tokens_of(vocabulary())) {
      require(ids.contains(token.content), "the added token '{}' has no id", token.content);
      added_ids_.insert(*ids.find(token.content));
      literal_.insert(ids.at(token.content));
    }
    read_bytes(ids);
    read_merges(ids);
    const std::string& end = vocabulary().end_token;
    require(end.empty() || added_ids_.contains(end), "its end of text, '{}', is not an added token", end);
  }

  std::vector<std::int32_t> encode(std::string_view text) const override {
    require_utf8(text);
    std::vector<std::int32_t> ids;
    ids.reserve(text.size());  // growing would hold two copies at once
    KnownChunks known;
    const auto add_token = [&](std::string_view token) { ids.push_back(added_ids_.at(token)); };
    const auto add_chunk = [&](std::string_view chunk) { append_chunk(chunk, known, ids); };
    finder_.split(text, add_token, [&](std::string_view stretch) {
      const bool gets_space = vocabulary().prefix_space && !stretch.starts_with(' ');
      pattern_.for_each_chunk(gets_space ? " " + std::string(stretch) : stretch, add_chunk);
    });
    return ids;
  }

  std::string bytes(Index id) const override {
    require_id(id);
    if (literal_.contains(id)) return vocabulary().tokens[id];
    std::string found;
    for_each_code_point(vocabulary().tokens[id], [&](char32_t letter, std::size_t) {
      const auto byte = bytes_.find(letter);
      if (byte != bytes_.end()) {
        found.push_back(byte->second);
      } else {
        append_utf8(found, letter);
      }
    });
    return found;
  }

  /// A chunk always ends where white space follows something else.
  std::size_t settled(std::string_view text) const override {
    const char* spaces =
        vocabulary().prefix_space ? " " : " \t\n";  // the rest must not get a space of its own
    for (std::size_t end = text.find_last_of(spaces); end != 0 && end != std::string_view::npos;
         end = text.find_last_of(spaces, end - 1)) {
      if (!is_white_space(last_code_point(text.substr(0, end)).value) && !finder_.may_cross(text, end))
        return end;
    }
    return 0;
  }

  std::optional<std::int32_t> end_of_text() const override {
    if (!vocabulary().end_token.empty()) return added_ids_.at(vocabulary().end_token);
    const std::vector<std::int32_t> ids = encode(internal::end_of_text);
    return ids.size() == 1 ? std::optional(ids[0]) : std::nullopt;
  }

 private:
  using Ids = std::unordered_map<std::string_view, std::int32_t>;
  using KnownChunks = std::unordered_map<std::string, std::vector<std::int32_t>>;
  struct Merge {
    Index rank;
    std::int32_t result;
  };

  static Index pair_key(Index left, Index right) { return left << 32 | right; }

  void read_bytes(const Ids& ids) {
    const std::vector<char32_t> spellings = byte_spellings();
    for (std::size_t byte = 0; byte < spellings.size(); ++byte) {
      std::string token;
      append_utf8(token, spellings[byte]);
      require(ids.contains(token), "it has no token for the byte {}, so it is not GPT-2's kind", byte);
      byte_ids_.at(byte) = ids.at(token);
      literal_.erase(ids.at(token));
      bytes_[spellings[byte]] = static_cast<char>(byte);
    }
  }

  void read_merges(const Ids& ids) {
    Index rank = 0;
    for (const std::string& line : vocabulary().merges) {
      const std::vector<std::string> pair = split(line, ' ');
      ++rank;
      require(pair.size() == 2 && ids.contains(pair[0]) && ids.contains(pair[1]) &&
                  ids.contains(pair[0] + pair[1]),
              "merge {} does not join two of its tokens into a third", rank);
      merges_[pair_key(ids.at(pair[0]), ids.at(pair[1]))] = {rank, ids.at(pair[0] + pair[1])};
      literal_.erase(ids.at(pair[0] + pair[1]));
    }
  }

  /// Most chunks are words, which recur.
  void append_chunk(std::string_view chunk, KnownChunks& known, std::vector<std::int32_t>& ids) const {
    constexpr std::size_t longest_known = 64;
    constexpr std::size_t most_known = 1 << 16;
    if (chunk.size() > longest_known) return append_long_chunk(chunk, ids);
    if (known.size() == most_known) known.clear();
    std::vector<std::int32_t>& found = known[std::string(chunk)];
    if (found.empty()) found = encode_chunk(chunk);
    ids.insert(ids.end(), found.begin(), found.end());
  }

  /// A piece at a time, since merging takes 50 bytes for each byte. A list of tokens is right if every two
  /// neighbours, encoded alone, stay as they are. So each piece starts a few tokens back, and further back
  /// until its first token comes out as before; then no merge would have crossed the seam.
  void append_long_chunk(std::string_view chunk, std::vector<std::int32_t>& ids) const {
    constexpr std::size_t piece_bytes = 1 << 14;
    const std::size_t first = ids.size();
    for (std::size_t end = 0; end < chunk.size();) {
      std::size_t start = end;
      std::size_t kept = ids.size();
      end = std::min(end + piece_bytes, chunk.size());
      std::vector<std::int32_t> piece;
      for (std::size_t back = 8; piece.empty() || (kept > first && piece[0] != ids[kept]); back *= 2) {
        while (kept > first && ids.size() - kept < back) start -= bytes(ids[--kept]).size();
        piece = encode_chunk(chunk.substr(start, end - start));
      }
      ids.resize(kept);
      ids.insert(ids.end(), piece.begin(), piece.end());
    }
  }

  /// The tokens form a linked list, and the possible merges wait in a heap, so a long chunk costs n log n.
  std::vector<std::int32_t> encode_chunk(std::string_view chunk) const {
    struct Link {
      std::int32_t id;  // −1 once it is merged into the one before
      Index before, after;
    };
    const auto count = static_cast<Index>(chunk.size());
    std::vector<Link> links;
    for (Index i = 0; i < count; ++i)
      links.push_back({byte_ids_.at(static_cast<unsigned char>(chunk[i])), i - 1, i + 1});

    const auto merge_at = [&](Index left) -> const Merge* {
      if (left < 0 || links[left].id < 0 || links[left].after == count) return nullptr;
      const auto found = merges_.find(pair_key(links[left].id, links[links[left].after].id));
      return found != merges_.end() ? &found->second : nullptr;
    };
    using Offer = std::pair<Index, Index>;  // rank, place
    std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
    const auto offer = [&](Index left) {
      if (const Merge* merge = merge_at(left)) offers.emplace(merge->rank, left);
    };
    for (Index i = 0; i < count; ++i) offer(i);

    while (!offers.empty()) {
      const auto [rank, left] = offers.top();
      offers.pop();
      const Merge* merge = merge_at(left);
      if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has changed since
      Link& right = links[links[left].after];
      links[left].id = merge->result;
      links[left].after = right.after;
      right.id = -1;
      if (right.after < count) links[right.after].before = left;
      offer(links[left].before);
      offer(left);
    }
    std::vector<std::int32_t> ids;
    for (Index i = 0; i < count; i = links[i].after) ids.push_back(links[i].id);
    return ids;
  }

  ChunkPattern pattern_;
  std::array<std::int32_t, 256> byte_ids_{};
  std::unordered_map<char32_t, char> bytes_;  // by spelling
  std::unordered_map<Index, Merge> merges_;
  AddedTokenFinder finder_;
  Ids added_ids_;
  std::unordered_set<Index> literal_;  // the added tokens that are not spelt in bytes
};

}  // namespace

std::shared_ptr<const Tokenizer> byte_pair_tokenizer(Vocabulary vocabulary) {
  return std::make_shared<BytePairTokenizer>(std::move(vocabulary));
}

}  // namespace tacet::internal
