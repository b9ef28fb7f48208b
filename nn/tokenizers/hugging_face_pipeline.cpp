// The steps that tokenizer.json takes a text through: normalizer, pre-tokenizer, model and post-processor.
#include "engine/check.h"
#include "nn/tokenizers/hugging_face_file.h"

namespace tacet::internal {
namespace {

/// The places of the steps at `place`, where there may be none, one, or a Sequence that lists them as `list`.
std::vector<std::string> steps_at(const TokenizerFile& file, const std::string& place, const char* list) {
  if (file[place].is_null()) return {};
  if (!file[place + "/type"].is_string()) file.refuse(place, "it needs a type, so save the tokenizer again");
  if (file[place + "/type"] != "Sequence") return {place};
  const std::string members = place + "/" + list;
  if (!file[members].is_array()) file.refuse(members, "it must be a list, so save the tokenizer again");
  std::vector<std::string> steps;
  for (std::size_t i = 0; i < file[members].size(); ++i) {
    for (const std::string& step : steps_at(file, fmt::format("{}/{}", members, i), list))
      steps.push_back(step);
  }
  return steps;
}

bool read_switch(const TokenizerFile& file, const std::string& place, bool usual) {
  file.allow(place, {false, true});
  return file[place].is_null() ? usual : file[place] == true;
}

bool read_nfc(const TokenizerFile& file) {
  const std::vector<std::string> steps = steps_at(file, "/normalizer", "normalizers");
  for (const std::string& step : steps) file.allow(step + "/type", {"NFC"});
  return !steps.empty();
}

Split read_split(const TokenizerFile& file, const std::string& step) {
  if (file[step + "/type"] == "Digits") {
    const bool each = read_switch(file, step + "/individual_digits", false);
    return {std::string(each ? each_digit_regex : digit_run_regex)};
  }
  const nlohmann::json& literal = file[step + "/pattern/String"];
  Split split{literal.is_null() ? text_of(file[step + "/pattern/Regex"]) : literal_regex(text_of(literal)),
              text_of(file[step + "/behavior"]), read_switch(file, step + "/invert", false)};
  try {
    const PreTokenizer trial({.splits = {split}});
  } catch (const Error& error) {
    file.refuse(step, fmt::format("{}, so use another tokenizer", error.what()));
  }
  return split;
}

Chunking read_chunking(const TokenizerFile& file) {
  std::vector<std::string> steps = steps_at(file, "/pre_tokenizer", "pretokenizers");
  for (const std::string& step : steps) file.allow(step + "/type", {"ByteLevel", "Split", "Digits"});
  const char* rule = "it must end with its one ByteLevel step, as in a byte-level BPE like GPT-2's";
  if (steps.empty() || file[steps.back() + "/type"] != "ByteLevel") file.refuse("/pre_tokenizer", rule);
  Chunking chunking{.prefix_space = read_switch(file, steps.back() + "/add_prefix_space", false),
                    .gpt2_split = read_switch(file, steps.back() + "/use_regex", true)};
  steps.pop_back();
  for (const std::string& step : steps) {
    if (file[step + "/type"] == "ByteLevel") file.refuse("/pre_tokenizer", rule);
    chunking.splits.push_back(read_split(file, step));
  }
  return chunking;
}

/// The post-processor may put one added token before the text, and nothing else round it. Empty for none.
std::string read_begin_token(const TokenizerFile& file) {
  std::string token;
  for (const std::string& step : steps_at(file, "/post_processor", "processors")) {
    file.allow(step + "/type", {"ByteLevel", "TemplateProcessing"});
    const std::string form = step + "/single";
    if (file[form].size() <= 1) continue;
    const std::string name = text_of(file[form + "/0/SpecialToken/id"]);
    const nlohmann::json& ids =
        file[step + "/special_tokens" + (nlohmann::json::json_pointer() / name / "ids").to_string()];
    if (!token.empty() || file[form].size() > 2 || file[form + "/1/Sequence"].is_null() || ids.size() != 1)
      file.refuse(form, "one token may come before a text and none after it, so remove the others");
    for (const nlohmann::json& added : file["/added_tokens"]) {
      if (added.contains("id") && added.contains("content") && added["id"] == ids.front())
        token = text_of(added["content"]);
    }
    if (token.empty())
      file.refuse(form, "what comes before a text must be one of added_tokens, so add it there");
  }
  return token;
}

void check_byte_pair_model(const TokenizerFile& file) {
  file.allow("/model/type", {"BPE"});
  file.allow("/model/byte_fallback", {false});
  file.allow("/model/dropout", {0});
  file.allow("/model/continuing_subword_prefix", {""});
  file.allow("/model/end_of_word_suffix", {""});
}

/// These two know what `hugging_face_tokenizer_files` writes.
bool describes_words(const TokenizerFile& file) {
  return file["/model/type"] == "WordLevel" && file["/model/unk_token"] == unknown_word &&
         file["/normalizer"] == heading_remover() && file["/pre_tokenizer/type"] == "WhitespaceSplit";
}

bool describes_characters(const TokenizerFile& file) {
  return file["/model/merges"].empty() && file["/normalizer"].is_null() && file["/pre_tokenizer"].is_null() &&
         file["/decoder/type"] == "Fuse";
}

}  // namespace

Vocabulary read_pipeline(const TokenizerFile& file) {
  require(file["/model"].is_object(), "'{}' has no `model`, so it is not a tokenizer.json; check the path",
          file.path);
  // `truncation` and `padding` only record the last call before the file was saved, and are not read.
  Vocabulary vocabulary{"bpe"};
  const bool has_added = !file["/added_tokens"].empty();
  if (!describes_words(file) || has_added) check_byte_pair_model(file);
  vocabulary.begin_token = read_begin_token(file);
  if (!has_added && describes_words(file)) return {"word"};
  if (!has_added && describes_characters(file)) return {"char"};

  vocabulary.chunking = read_chunking(file);
  vocabulary.nfc = read_nfc(file);
  vocabulary.whole_chunks = read_switch(file, "/model/ignore_merges", false);
  for (const std::string& step : steps_at(file, "/decoder", "decoders"))
    file.allow(step + "/type", {"ByteLevel"});
  return vocabulary;
}

}  // namespace tacet::internal
