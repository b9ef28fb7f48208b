// For tests of tokenizers: a folder of Hugging Face's files, and encoding as a file's reader does it.
#pragma once

#include <nlohmann/json.hpp>

#include "engine/io/files.h"
#include "nn/tokenizers/hugging_face.h"
#include "nn/tokenizers/tokenizer.h"
#include "nn/tokenizers/unicode.h"
#include "tests/support/samples.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing {

struct TokenizerFolder : TempFolder {
  TokenizerFolder() {
    write("vocab.json", sample_vocab_json());
    write("merges.txt", sample_merges());
  }

  /// With a tokenizer.json that is GPT-2's but for `changes`.
  std::shared_ptr<const Tokenizer> load_with(const std::string& changes) const {
    nlohmann::json file = nlohmann::json::parse(
        R"({"pre_tokenizer":{"type":"ByteLevel","add_prefix_space":false},"model":{"merges":["h e","l l"]}})");
    file["model"]["vocab"] = nlohmann::json::parse(sample_vocab_json());
    file.merge_patch(nlohmann::json::parse(changes));
    write("tokenizer.json", file.dump());
    return load_tokenizer(path());
  }
};

inline void export_tokenizer(const Tokenizer& tokenizer, const std::string& folder) {
  for (const auto& [name, text] : internal::hugging_face_tokenizer_files(tokenizer))
    internal::write_file(std::filesystem::path(folder) / name, text);
}

struct EncodedPieces {
  std::vector<std::int32_t> ids;
  Index cuts = 0;
};

/// The text arrives `step` characters at a time, and what is settled is encoded at once.
inline EncodedPieces encode_in_pieces(const Tokenizer& tokenizer, std::string_view text, Index step = 1) {
  EncodedPieces result;
  std::size_t done = 0;
  const auto encode_next = [&](std::size_t bytes) {
    for (const std::int32_t id : tokenizer.encode(text.substr(done, bytes))) result.ids.push_back(id);
    done += bytes;
  };
  Index letters = 0;
  internal::for_each_code_point(text, [&](char32_t, std::size_t seen) {
    const std::size_t ready = ++letters % step == 0 ? tokenizer.settled(text.substr(done, seen - done)) : 0;
    if (ready == 0) return;
    encode_next(ready);
    ++result.cuts;
  });
  encode_next(text.size() - done);
  return result;
}

}  // namespace tacet::testing
