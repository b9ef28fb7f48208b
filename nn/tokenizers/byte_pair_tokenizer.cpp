// Byte-level byte-pair encoding, as in GPT-2, Llama 3 and Qwen. The text is cut into chunks. Each chunk
// starts as one token for each byte, and neighbours are then merged, in the order in which the merges were
// learned.
#include <algorithm>
#include <array>
#include <queue>
#include <unordered_map>
#include <unordered_set>

#include "engine/check.h"
#include "nn/tokenizers/unicode.h"
#include "nn/tokenizers/vocabulary.h"

namespace tacet::internal {
namespace {

/// SmolLM2, for one, has no token for some bytes. No visible character needs these.
bool may_lack_token(std::size_t byte) {
  const bool is_control = (byte < 0x20 && byte != '\t' && byte != '\n') || byte == 0x7F;
  return is_control || byte == 0xC0 || byte == 0xC1 || byte > 0xF0;
}

class BytePairTokenizer final : public ListedTokenizer {
 public:
  explicit BytePairTokenizer(Vocabulary lists)
      : ListedTokenizer(std::move(lists)),
        finder_(added_tokens_of(vocabulary()), vocabulary().nfc),
        pre_tokenizer_(vocabulary().chunking) {
    ids_.reserve(vocabulary().tokens.size());
    for (const std::string& token : vocabulary().tokens)
      require(ids_.emplace(token, static_cast<std::int32_t>(ids_.size())).second, "a token is listed twice");
    for (const AddedToken& token : added_tokens_of(vocabulary())) {
      require(ids_.contains(token.content), "the added token '{}' has no id", token.content);
      literal_.insert(ids_.at(token.content));
    }
    for (const std::string& token : {vocabulary().begin_token, vocabulary().end_token}) {
      require(token.empty() || (ids_.contains(token) && literal_.contains(ids_.at(token))),
              "'{}' begins or ends a text, but is not an added token", token);
    }
    read_bytes();
    read_merges();
  }

  std::vector<std::int32_t> encode(std::string_view text) const override {
    require_utf8(text);
    std::vector<std::int32_t> ids;
    ids.reserve(text.size());  // growing would hold two copies at once
    KnownChunks known;
    const auto add_token = [&](std::string_view token) { ids.push_back(ids_.at(token)); };
    const auto add_chunk = [&](std::string_view chunk) { append_chunk(chunk, known, ids); };
    finder_.split(text, add_token,
                  [&](std::string_view stretch) { pre_tokenizer_.for_each_chunk(stretch, add_chunk); });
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

  /// Up to where white space follows something else. NFC never reaches across that.
  std::size_t settled(std::string_view text) const override {
    const char* spaces = " \t\n";
    for (std::size_t end = text.find_last_of(spaces); end != 0 && end != std::string_view::npos;
         end = text.find_last_of(spaces, end - 1)) {
      const char32_t last = last_code_point(text.substr(0, end)).value;
      if (!is_white_space(last) && pre_tokenizer_.always_cuts(last, text[end]) &&
          !finder_.may_cross(text, end))
        return end;
    }
    return 0;
  }

  std::optional<std::int32_t> end_of_text() const override {
    if (!vocabulary().end_token.empty()) return ids_.at(vocabulary().end_token);
    const std::vector<std::int32_t> ids = encode(internal::end_of_text);
    return ids.size() == 1 ? std::optional(ids[0]) : std::nullopt;
  }

  std::optional<std::int32_t> begin_of_text() const override {
    if (vocabulary().begin_token.empty()) return {};
    return ids_.at(vocabulary().begin_token);
  }

 private:
  using KnownChunks = std::unordered_map<std::string, std::vector<std::int32_t>>;
  struct Merge {
    Index rank;
    std::int32_t result;
  };

  static Index pair_key(Index left, Index right) { return left << 32 | right; }

  void read_bytes() {
    for (std::size_t byte = 0; byte < spellings_.size(); ++byte) {
      const auto found = ids_.find(spellings_[byte]);
      require(found != ids_.end() || may_lack_token(byte),
              "it has no token for the byte {}, so it is not GPT-2's kind", byte);
      byte_ids_.at(byte) = found != ids_.end() ? found->second : -1;
      literal_.erase(byte_ids_.at(byte));
      bytes_[first_code_point(spellings_[byte]).value] = static_cast<char>(byte);
    }
  }

  void read_merges() {
    merges_.reserve(vocabulary().merges.size());
    Index rank = 0;
    const auto id_of = [&](const std::string& token) {
      const auto found = ids_.find(token);
      require(found != ids_.end(), "merge {} does not join two of its tokens into a third", rank);
      return found->second;
    };
    for (const std::string& line : vocabulary().merges) {
      const std::vector<std::string> pair = split(line, ' ');
      ++rank;
      require(pair.size() == 2, "merge {} is not a pair", rank);
      const std::int32_t result = id_of(pair[0] + pair[1]);
      merges_[pair_key(id_of(pair[0]), id_of(pair[1]))] = {rank, result};
      literal_.erase(result);
    }
  }

  /// Most chunks are words, which recur.
  void append_chunk(std::string_view chunk, KnownChunks& known, std::vector<std::int32_t>& ids) const {
    constexpr std::size_t longest_known = 64;
    constexpr std::size_t most_known = 1 << 16;
    if (chunk.size() > longest_known) return append_new_chunk(chunk, ids);
    if (known.size() == most_known) known.clear();
    std::vector<std::int32_t>& found = known[std::string(chunk)];
    if (found.empty()) append_new_chunk(chunk, found);
    ids.insert(ids.end(), found.begin(), found.end());
  }

  void append_new_chunk(std::string_view chunk, std::vector<std::int32_t>& ids) const {
    if (vocabulary().whole_chunks) {
      std::string spelt;
      for (const unsigned char byte : chunk) spelt += spellings_[byte];
      const auto whole = ids_.find(spelt);
      if (whole != ids_.end() && !literal_.contains(whole->second)) return ids.push_back(whole->second);
    }
    std::string kept(chunk);  // a byte that has no token is left out, as Hugging Face leaves it out
    std::erase_if(kept, [&](unsigned char byte) { return byte_ids_.at(byte) < 0; });
    append_merged(kept, ids);
  }

  /// A piece at a time, since merging takes 50 bytes for each byte. A list of tokens is right if every two
  /// neighbours, encoded alone, stay as they are. So each piece starts a few tokens back, and further back
  /// until its first token comes out as before; then no merge would have crossed the seam.
  void append_merged(std::string_view chunk, std::vector<std::int32_t>& ids) const {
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

  AddedTokenFinder finder_;
  PreTokenizer pre_tokenizer_;
  std::unordered_map<std::string_view, std::int32_t> ids_;
  std::vector<std::string> spellings_ = byte_tokens();
  std::array<std::int32_t, 256> byte_ids_{};  // −1 for none
  std::unordered_map<char32_t, char> bytes_;  // by spelling
  std::unordered_map<Index, Merge> merges_;
  std::unordered_set<Index> literal_;  // the added tokens that are not spelt in bytes
};

}  // namespace

/// GPT-2's files spell each byte as a visible character: itself if it is one, else the next from U+0100.
std::vector<std::string> byte_tokens() {
  std::vector<std::string> tokens;
  for (char32_t byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    append_utf8(tokens.emplace_back(), visible ? byte : spare++);
  }
  return tokens;
}

std::vector<AddedToken> added_tokens_of(const Vocabulary& vocabulary) {
  const std::vector<std::string>& tokens = vocabulary.tokens;
  if (vocabulary.added) return *vocabulary.added;
  if (std::find(tokens.begin(), tokens.end(), end_of_text) == tokens.end()) return {};
  return {{std::string(end_of_text)}};
}

std::shared_ptr<const Tokenizer> byte_pair_tokenizer(Vocabulary vocabulary) {
  return std::make_shared<BytePairTokenizer>(std::move(vocabulary));
}

}  // namespace tacet::internal
