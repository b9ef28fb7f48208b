// Hugging Face's tokenizer files. They can describe many kinds of tokenizer, so each setting that changes ids
// is either honoured or refused by name.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/json.h"
#include "nn/data/text_cleaner.h"
#include "nn/data/vocabulary.h"

namespace tacet::internal {
namespace {

/// One JSON file of the folder. If it is absent it has no settings.
class TokenizerFile {
 public:
  TokenizerFile(const std::string& folder, const char* name)
      : path(folder + "/" + name), exists(path_exists(path)) {
    if (exists) json_ = parse_json_object(read_file(path), path);
  }

  const std::string path;
  const bool exists;

  /// By a JSON pointer, such as "/model/type". Null if it is not set.
  const nlohmann::json& operator[](const std::string& place) const {
    static const nlohmann::json none;
    const nlohmann::json::json_pointer pointer(place);
    return json_.contains(pointer) ? json_.at(pointer) : none;
  }

  /// The setting must be null, or one of these.
  void allow(const std::string& place, const std::vector<nlohmann::json>& values = {}) const {
    const nlohmann::json& found = (*this)[place];
    if (found.is_null() || std::find(values.begin(), values.end(), found) != values.end()) return;
    refuse(place, "only " + (values.empty() ? "null" : values[0].dump()) +
                      " can be read, as in a tokenizer like GPT-2's");
  }

  [[noreturn]] void refuse(const std::string& place, const std::string& reason) const {
    fail("'{}' sets {} to {:.100}; {}", path, listed(split(place.substr(1), '/'), "."),
         (*this)[place].dump(-1, ' ', true), reason);
  }

  void require_sound(bool holds, const std::string& fault) const {
    require(holds, "'{}' is damaged: {}; restore it from a good copy", path, fault);
  }

 private:
  nlohmann::json json_ = nlohmann::json::object();
};

std::vector<std::string> tokens_by_id(const TokenizerFile& file, const std::string& place) {
  const nlohmann::json& ids = file[place];
  file.require_sound(ids.is_object(), "it has no vocabulary");
  std::vector<std::string> tokens(ids.size());
  const std::string fault = fmt::format("its {} tokens are not numbered from 0, each once", tokens.size());
  for (const auto& item : ids.items()) {
    const std::size_t id =
        item.value().is_number_unsigned() ? item.value().get<std::size_t>() : tokens.size();
    file.require_sound(id < tokens.size() && tokens[id].empty() && !item.key().empty(), fault);
    tokens[id] = item.key();
  }
  return tokens;
}

std::vector<std::string> merges_in_text(const std::string& path) {
  std::string text = read_file(path);
  try {
    text = TextCleaner().add(text, true);
  } catch (const Error&) {
    fail("'{}' is damaged: it is not UTF-8 text; restore it from a good copy", path);
  }
  std::vector<std::string> merges = split(text, '\n');
  for (std::string& line : merges) line.erase(line.find_last_not_of(" \t") + 1);
  std::erase_if(merges, [](const std::string& line) { return line.empty() || line.starts_with("#version"); });
  return merges;
}

std::string text_of(const nlohmann::json& value) { return value.is_string() ? value.get<std::string>() : ""; }

/// Each is a string or a pair.
std::vector<std::string> merges_in_json(const TokenizerFile& file) {
  file.require_sound(file["/model/merges"].is_array(), "it has no list of merges");
  std::vector<std::string> merges;
  for (const nlohmann::json& merge : file["/model/merges"]) {
    const bool is_pair = merge.is_array() && merge.size() == 2;
    merges.push_back(is_pair ? text_of(merge[0]) + " " + text_of(merge[1]) : text_of(merge));
  }
  return merges;
}

/// A post-processor may not put tokens round the text.
void check_post_processor(const TokenizerFile& file, const std::string& place) {
  file.allow(place + "/type", {"ByteLevel", "TemplateProcessing", "Sequence"});
  if (file[place + "/single"].size() > 1) file.refuse(place + "/single", "no token can be put round a text");
  for (std::size_t i = 0; i < file[place + "/processors"].size(); ++i)
    check_post_processor(file, fmt::format("{}/processors/{}", place, i));
}

/// Every byte has a token, so the settings for unknown text never come into play.
void check_pipeline(const TokenizerFile& file) {
  file.allow("/model/type", {"BPE"});
  file.allow("/model/dropout", {0});
  file.allow("/model/continuing_subword_prefix", {""});
  file.allow("/model/end_of_word_suffix", {""});
  file.allow("/model/ignore_merges", {false});
  file.allow("/normalizer");
  if (file["/pre_tokenizer/type"] != "ByteLevel")
    file.refuse("/pre_tokenizer", "only ByteLevel can be read, as in a tokenizer like GPT-2's");
  file.allow("/pre_tokenizer/use_regex", {true});
  file.allow("/pre_tokenizer/add_prefix_space", {false, true});
  check_post_processor(file, "/post_processor");
  file.allow("/decoder/type", {"ByteLevel"});
  for (const char* place : {"/truncation", "/padding"}) {
    if (!file[place].is_null()) file.refuse(place, "a text is read whole, so set that to null");
  }
}

void check_config(const TokenizerFile& config) {
  for (const char* place : {"/add_bos_token", "/add_eos_token", "/split_special_tokens", "/do_lower_case"})
    config.allow(place, {false});
  config.allow("/add_prefix_space", {false, true});
}

/// Gathers the added tokens from the several places in which Hugging Face has kept them over the years.
class AddedTokenReader {
 public:
  explicit AddedTokenReader(std::vector<std::string>& tokens) : tokens_(tokens) {
    for (const std::string& token : tokens) ids_.emplace(token, ids_.size());
  }

  /// `entry` is a string, or an object with `content`. The first description of a token counts.
  void add(const TokenizerFile& file, const nlohmann::json& entry, const nlohmann::json& id,
           bool normalized) {
    const auto flag = [&](const char* name, bool usual) {
      return entry.contains(name) ? entry[name] == true : usual;
    };
    const std::string content = text_of(entry.contains("content") ? entry["content"] : entry);
    file.require_sound(!content.empty() && (id.is_null() || id.is_number_unsigned()),
                       "an added token lacks its text or its id");
    require(!flag("single_word", false), "'{}' sets single_word for the token '{}'; only false can be read",
            file.path, content);
    if (!id.is_null()) ids_.emplace(content, id.get<std::size_t>());
    require(ids_.contains(content),
            "'{}' names the special token '{}', which has no id; save the tokenizer again", file.path,
            content);
    require(id.is_null() || id == ids_.at(content),
            "'{}' gives the token '{}' the id {}, but elsewhere it has {}; save the tokenizer again",
            file.path, content, id.dump(), ids_.at(content));
    const AddedToken token{content, flag("normalized", normalized), flag("lstrip", false),
                           flag("rstrip", false)};
    const AddedToken& first = found_.emplace(ids_.at(content), token).first->second;
    require(first.content == content, "'{}' gives the id {} to '{}' and to '{}'; save the tokenizer again",
            file.path, ids_.at(content), first.content, content);
  }

  /// `bos_token`, `additional_special_tokens` and their like.
  void add_special(const TokenizerFile& file) {
    for (const auto& setting : file[""].items()) {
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
  std::vector<AddedToken> finish(const std::string& folder) {
    std::vector<AddedToken> added;
    for (const auto& [id, token] : found_) {
      if (id == tokens_.size()) tokens_.push_back(token.content);
      require(
          id < tokens_.size() && tokens_[id] == token.content,
          "in '{}' the added token '{}' has the id {}, but the next free one is {}; save the tokenizer again",
          folder, token.content, id, tokens_.size());
      added.push_back(token);
    }
    return added;
  }

 private:
  std::vector<std::string>& tokens_;
  std::map<std::string, std::size_t> ids_;
  std::map<std::size_t, AddedToken> found_;
};

std::vector<AddedToken> read_added_tokens(const std::string& folder, const TokenizerFile& whole,
                                          const TokenizerFile& config, std::vector<std::string>& tokens) {
  AddedTokenReader reader(tokens);
  for (const auto& item : config["/added_tokens_decoder"].items())
    reader.add(config, item.value(), nlohmann::json::parse(item.key(), nullptr, false), true);
  for (const nlohmann::json& entry : whole["/added_tokens"])
    reader.add(whole, entry, entry.contains("id") ? entry["id"] : nlohmann::json(), true);
  const TokenizerFile listed_apart(folder, "added_tokens.json");
  for (const auto& item : listed_apart[""].items()) reader.add(listed_apart, item.key(), item.value(), true);
  reader.add_special(TokenizerFile(folder, "special_tokens_map.json"));
  reader.add_special(config);
  if (whole["/added_tokens"].is_null() && reader.knows(end_of_text))
    reader.add(config, end_of_text, {}, false);  // GPT-2's default
  return reader.finish(folder);
}

bool read_prefix_space(const TokenizerFile& whole, const TokenizerFile& config) {
  const nlohmann::json& own = whole["/pre_tokenizer/add_prefix_space"];
  const nlohmann::json& configured = config["/add_prefix_space"];
  if (!own.is_null() && !configured.is_null() && own != configured)
    config.refuse("/add_prefix_space", "tokenizer.json says the opposite, so make the two agree");
  return own == true || configured == true;
}

/// Whether these need no listing, because a vocabulary without one means the same.
bool are_implied(const std::vector<AddedToken>& added, const std::vector<std::string>& tokens) {
  if (added.empty()) return std::find(tokens.begin(), tokens.end(), end_of_text) == tokens.end();
  return added.size() == 1 && added[0].content == end_of_text && !added[0].lstrip && !added[0].rstrip;
}

}  // namespace

Vocabulary read_hugging_face_vocabulary(const std::string& folder) {
  const TokenizerFile whole(folder, "tokenizer.json");
  const TokenizerFile config(folder, "tokenizer_config.json");
  check_config(config);
  Vocabulary vocabulary{"bpe"};
  if (whole.exists) {
    check_pipeline(whole);
    vocabulary.tokens = tokens_by_id(whole, "/model/vocab");
    vocabulary.merges = merges_in_json(whole);
  } else {  // then only the class says how a text is cut
    config.allow("/tokenizer_class", {"GPT2Tokenizer", "GPT2TokenizerFast", "CodeGenTokenizer"});
    vocabulary.tokens = tokens_by_id(TokenizerFile(folder, "vocab.json"), "");
    vocabulary.merges = merges_in_text(folder + "/merges.txt");
  }
  vocabulary.prefix_space = read_prefix_space(whole, config);
  const std::vector<AddedToken> added = read_added_tokens(folder, whole, config, vocabulary.tokens);
  // Each merge makes one token. Beside those there are only the bytes, and a few tokens that are set aside.
  constexpr std::size_t most_unmade = 256 + 256;
  require(whole.exists || vocabulary.tokens.size() <= vocabulary.merges.size() + added.size() + most_unmade,
          "'{}/merges.txt' is damaged or cut short: its {} merges cannot make {} tokens; restore it from a "
          "good copy",
          folder, vocabulary.merges.size(), vocabulary.tokens.size());
  if (!are_implied(added, vocabulary.tokens)) vocabulary.added = added;
  const nlohmann::json& end = config["/eos_token"];
  const std::string end_token = text_of(end.contains("content") ? end["content"] : end);
  if (end_token != end_of_text) vocabulary.end_token = end_token;
  return vocabulary;
}

}  // namespace tacet::internal
