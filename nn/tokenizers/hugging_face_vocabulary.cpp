// The lists in Hugging Face's tokenizer files: tokens, merges and added tokens.
#include <algorithm>
#include <filesystem>

#include "engine/check.h"
#include "engine/io/files.h"
#include "nn/readers/text_cleaner.h"
#include "nn/tokenizers/hugging_face.h"

namespace tacet::internal {
namespace {

/// A file that is absent has no settings.
Settings tokenizer_file(const std::string& path) {
  return {path, path_exists(path) ? read_file(path) : "{}", "read, as in a byte-level BPE like GPT-2's"};
}

std::vector<std::string> tokens_by_id(const nlohmann::json& ids, const std::string& path) {
  require_sound(ids.is_object(), path, "it has no vocabulary");
  std::vector<std::string> tokens(ids.size());
  const std::string fault = fmt::format("its {} tokens are not numbered from 0, each once", tokens.size());
  for (const auto& item : ids.items()) {
    const std::size_t id =
        item.value().is_number_unsigned() ? item.value().get<std::size_t>() : tokens.size();
    require_sound(id < tokens.size() && tokens[id].empty() && !item.key().empty(), path, fault);
    tokens[id] = item.key();
  }
  return tokens;
}

std::vector<std::string> merges_in_text(const std::string& path) {
  std::string text = read_file(path);
  try {
    text = TextCleaner().add(text, true);
  } catch (const Error&) {
    fail_as_damaged(path, "it is not UTF-8 text");
  }
  std::vector<std::string> merges = split(text, '\n');
  for (std::string& line : merges) line.erase(line.find_last_not_of(" \t") + 1);
  std::erase_if(merges, [](const std::string& line) { return line.empty() || line.starts_with("#version"); });
  return merges;
}

/// Each is a string or a pair.
std::vector<std::string> merges_in_json(const Settings& file) {
  require_sound(file["model/merges"].is_array(), file.path(), "it has no list of merges");
  std::vector<std::string> merges;
  for (const nlohmann::json& merge : file["model/merges"]) {
    const bool is_pair = merge.is_array() && merge.size() == 2;
    merges.push_back(is_pair ? text_of(merge[0]) + " " + text_of(merge[1]) : text_of(merge));
  }
  return merges;
}

void check_config(const Settings& config, const Vocabulary& vocabulary) {
  for (const char* place : {"add_eos_token", "split_special_tokens", "do_lower_case"})
    config.one_of(place, {false});
  if (vocabulary.begin_token.empty() && config["add_bos_token"] == true)
    config.refuse("add_bos_token", "no tokenizer.json puts a token before a text, so make the two agree");
  config.one_of("add_prefix_space", {false, true});
}

/// Gathers the added tokens from the several places in which Hugging Face has kept them over the years.
class AddedTokenReader {
 public:
  explicit AddedTokenReader(std::vector<std::string>& tokens) : tokens_(tokens) {
    for (const std::string& token : tokens) ids_.emplace(token, ids_.size());
  }

  /// `entry` is a string, or an object with `content`. The first description of a token counts.
  void add(const Settings& file, const nlohmann::json& entry, const nlohmann::json& id, bool normalized) {
    const auto flag = [&](const char* name, bool usual) {
      return entry.contains(name) ? entry[name] == true : usual;
    };
    const std::string content = text_of(entry.contains("content") ? entry["content"] : entry);
    require_sound(!content.empty() && (id.is_null() || id.is_number_unsigned()), file.path(),
                  "an added token lacks its text or its id");
    require(!flag("single_word", false), "'{}' sets single_word for the token '{}'; only false can be read",
            file.path(), content);
    if (!id.is_null()) ids_.emplace(content, id.get<std::size_t>());
    require(ids_.contains(content),
            "'{}' names the special token '{}', which has no id; save the tokenizer again", file.path(),
            content);
    require(id.is_null() || id == ids_.at(content),
            "'{}' gives the token '{}' the id {}, but elsewhere it has {}; save the tokenizer again",
            file.path(), content, id.dump(), ids_.at(content));
    const AddedToken token{content, flag("normalized", normalized), flag("lstrip", false),
                           flag("rstrip", false)};
    const AddedToken& first = found_.emplace(ids_.at(content), token).first->second;
    require(first.content == content, "'{}' gives the id {} to '{}' and to '{}'; save the tokenizer again",
            file.path(), ids_.at(content), first.content, content);
  }

  /// `bos_token`, `additional_special_tokens` and their like.
  void add_special(const Settings& file) {
    for (const auto& setting : file.all().items()) {
      const nlohmann::json& value = setting.value();
      if (setting.key().ends_with("_special_tokens") && value.is_structured()) {
        for (const nlohmann::json& entry : value) add(file, entry, {}, false);
      } else if (setting.key().ends_with("_token") && (value.is_string() || value.is_object())) {
        add(file, value, {}, false);
      }
    }
  }

  bool knows(std::string_view content) const { return ids_.contains(std::string(content)); }

  /// Puts the new ones after the vocabulary's own.
  std::vector<AddedToken> finish(const std::string& path) {
    std::vector<AddedToken> added;
    for (const auto& [id, token] : found_) {
      if (id == tokens_.size()) tokens_.push_back(token.content);
      require(
          id < tokens_.size() && tokens_[id] == token.content,
          "in '{}' the added token '{}' has the id {}, but the next free one is {}; save the tokenizer again",
          path, token.content, id, tokens_.size());
      added.push_back(token);
    }
    return added;
  }

 private:
  std::vector<std::string>& tokens_;
  std::map<std::string, std::size_t> ids_;
  std::map<std::size_t, AddedToken> found_;
};

std::vector<AddedToken> read_added_tokens(const std::string& path, const Settings& whole,
                                          const Settings& config, std::vector<std::string>& tokens) {
  AddedTokenReader reader(tokens);
  for (const auto& item : config["added_tokens_decoder"].items())
    reader.add(config, item.value(), nlohmann::json::parse(item.key(), nullptr, false), true);
  for (const nlohmann::json& entry : whole["added_tokens"])
    reader.add(whole, entry, entry.contains("id") ? entry["id"] : nlohmann::json(), true);
  const Settings listed_apart = tokenizer_file(file_beside(path, "added_tokens.json"));
  for (const auto& item : listed_apart.all().items())
    reader.add(listed_apart, item.key(), item.value(), true);
  reader.add_special(tokenizer_file(file_beside(path, "special_tokens_map.json")));
  reader.add_special(config);
  if (whole["added_tokens"].is_null() && reader.knows(end_of_text))
    reader.add(config, end_of_text, {}, false);  // GPT-2's default
  return reader.finish(path);
}

bool read_prefix_space(const Settings& whole, const Settings& config, bool own) {
  const nlohmann::json& configured = config["add_prefix_space"];
  if (configured.is_null()) return own;
  const bool is_open =
      whole["pre_tokenizer/add_prefix_space"].is_null() && whole["pre_tokenizer/type"] != "Sequence";
  if (!is_open && configured != own)
    config.refuse("add_prefix_space", "tokenizer.json says the opposite, so make the two agree");
  return configured == true;
}

/// Empty for <|endoftext|>, which a vocabulary need not name.
std::string read_end_token(const Settings& config) {
  const nlohmann::json& entry = config["eos_token"];
  const std::string token = text_of(entry.contains("content") ? entry["content"] : entry);
  return token == end_of_text ? "" : token;
}

/// Whether these need no listing, because a vocabulary without one means the same.
bool are_implied(const std::vector<AddedToken>& added, const Vocabulary& vocabulary) {
  if (added.empty()) return added_tokens_of(vocabulary).empty();
  const AddedToken& token = added[0];
  const bool is_plain = !token.lstrip && !token.rstrip && !(token.normalized && vocabulary.nfc);
  return added.size() == 1 && token.content == end_of_text && is_plain;
}

/// Hugging Face leaves out a byte that has no token, as we do, unless it has an unknown token to put there.
void check_unknown_token(const Settings& whole) {
  if (whole["model/unk_token"].is_null()) return;
  const std::vector<std::string> bytes = byte_tokens();
  for (std::size_t byte = 0; byte < bytes.size(); ++byte) {
    const bool occurs = byte != 0xC0 && byte != 0xC1 && byte < 0xF5;  // in UTF-8
    if (occurs && !whole["model/vocab"].contains(bytes[byte]))
      whole.refuse("model/unk_token",
                   fmt::format("the byte {} has no token, so only null can be read", byte));
  }
}

/// Whether it is "byte" in all but name.
bool is_only_bytes(const Vocabulary& vocabulary) {
  const Chunking& chunking = vocabulary.chunking;
  const bool leaves_text =
      !vocabulary.nfc && chunking.splits.empty() && !chunking.prefix_space && !chunking.gpt2_split;
  return leaves_text && !vocabulary.added && vocabulary.tokens == byte_tokens();
}

/// The lists of "char" or "word". A word that is listed twice has spaces before its earlier entry.
Vocabulary with_plain_tokens(Vocabulary vocabulary, const Settings& whole) {
  vocabulary.tokens = tokens_by_id(whole["model/vocab"], whole.path());
  if (vocabulary.kind == "word") {
    for (std::string& word : vocabulary.tokens) word.erase(0, word.find_first_not_of(' '));
  }
  return vocabulary;
}

}  // namespace

Vocabulary read_hugging_face_vocabulary(const std::string& path) {
  const bool is_older_form = std::filesystem::path(path).filename() == "vocab.json";
  const Settings whole = tokenizer_file(is_older_form ? "" : path);
  const Settings config = tokenizer_file(file_beside(path, "tokenizer_config.json"));
  Vocabulary vocabulary = is_older_form ? Vocabulary{"bpe"} : read_pipeline(whole);
  check_config(config, vocabulary);
  if (vocabulary.kind != "bpe") return with_plain_tokens(vocabulary, whole);

  const std::string merges_path = file_beside(path, "merges.txt");
  if (is_older_form) {  // then only the class says how a text is cut
    config.one_of("tokenizer_class", {"GPT2Tokenizer", "GPT2TokenizerFast", "CodeGenTokenizer"});
    vocabulary.tokens = tokens_by_id(tokenizer_file(path).all(), path);
    vocabulary.merges = merges_in_text(merges_path);
  } else {
    vocabulary.tokens = tokens_by_id(whole["model/vocab"], whole.path());
    vocabulary.merges = merges_in_json(whole);
    check_unknown_token(whole);
  }
  vocabulary.chunking.prefix_space = read_prefix_space(whole, config, vocabulary.chunking.prefix_space);
  vocabulary.end_token = read_end_token(config);
  const std::vector<AddedToken> added = read_added_tokens(path, whole, config, vocabulary.tokens);
  // Each merge makes one token. Beside those there are only the bytes, and a few tokens that are set aside.
  constexpr std::size_t most_unmade = 256 + 256;
  require(!is_older_form || vocabulary.tokens.size() <= vocabulary.merges.size() + added.size() + most_unmade,
          "'{}' is damaged or cut short: its {} merges cannot make {} tokens; restore it from a good copy",
          merges_path, vocabulary.merges.size(), vocabulary.tokens.size());
  if (!are_implied(added, vocabulary)) vocabulary.added = added;
  if (is_only_bytes(vocabulary)) return {"byte"};
  return vocabulary;
}

}  // namespace tacet::internal
