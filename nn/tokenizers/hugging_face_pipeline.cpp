// The steps that tokenizer.json takes a text through: normalizer, pre-tokenizer, model and post-processor.
#include "engine/check.h"
#include "nn/tokenizers/hugging_face.h"

namespace tacet::internal {
namespace {

/// The places of the steps at `place`, where there may be none, one, or a Sequence that lists them as `list`.
std::vector<std::string> steps_at(const Settings& file, const std::string& place, const char* list) {
  if (file[place].is_null()) return {};
  file.insist(file[place + "/type"].is_string(), place, "it needs a type, so save the tokenizer again");
  if (file[place + "/type"] != "Sequence") return {place};
  const std::string members = place + "/" + list;
  file.insist(file[members].is_array(), members, "it must be a list, so save the tokenizer again");
  std::vector<std::string> steps;
  for (std::size_t i = 0; i < file[members].size(); ++i) {
    for (const std::string& step : steps_at(file, fmt::format("{}/{}", members, i), list))
      steps.push_back(step);
  }
  return steps;
}

bool read_nfc(const Settings& file) {
  const std::vector<std::string> steps = steps_at(file, "normalizer", "normalizers");
  for (const std::string& step : steps) file.one_of(step + "/type", {"NFC"});
  return !steps.empty();
}

Split read_split(const Settings& file, const std::string& step) {
  if (file[step + "/type"] == "Digits") {
    const bool each = file.flag(step + "/individual_digits", false);
    return {std::string(each ? each_digit_regex : digit_run_regex)};
  }
  const nlohmann::json& literal = file[step + "/pattern/String"];
  Split split{literal.is_null() ? text_of(file[step + "/pattern/Regex"]) : literal_regex(text_of(literal)),
              text_of(file[step + "/behavior"]), file.flag(step + "/invert", false)};
  try {
    const PreTokenizer trial({.splits = {split}});
  } catch (const Error& error) {
    file.refuse(step, fmt::format("{}, so use another tokenizer", error.what()));
  }
  return split;
}

Chunking read_chunking(const Settings& file) {
  std::vector<std::string> steps = steps_at(file, "pre_tokenizer", "pretokenizers");
  for (const std::string& step : steps) file.one_of(step + "/type", {"ByteLevel", "Split", "Digits"});
  const char* rule = "it must end with its one ByteLevel step, as in a byte-level BPE like GPT-2's";
  file.insist(!steps.empty() && file[steps.back() + "/type"] == "ByteLevel", "pre_tokenizer", rule);
  Chunking chunking{.prefix_space = file.flag(steps.back() + "/add_prefix_space", false),
                    .gpt2_split = file.flag(steps.back() + "/use_regex", true)};
  steps.pop_back();
  for (const std::string& step : steps) {
    file.insist(file[step + "/type"] != "ByteLevel", "pre_tokenizer", rule);
    chunking.splits.push_back(read_split(file, step));
  }
  return chunking;
}

/// The post-processor may put one added token before the text, and nothing else round it. Empty for none.
std::string read_begin_token(const Settings& file) {
  std::string token;
  for (const std::string& step : steps_at(file, "post_processor", "processors")) {
    file.one_of(step + "/type", {"ByteLevel", "TemplateProcessing"});
    const std::string form = step + "/single";
    if (file[form].size() <= 1) continue;
    const std::string name = text_of(file[form + "/0/SpecialToken/id"]);
    const nlohmann::json& ids =
        file[step + "/special_tokens" + (nlohmann::json::json_pointer() / name / "ids").to_string()];
    if (!token.empty() || file[form].size() > 2 || file[form + "/1/Sequence"].is_null() || ids.size() != 1)
      file.refuse(form, "one token may come before a text and none after it, so remove the others");
    for (const nlohmann::json& added : file["added_tokens"]) {
      if (added.contains("id") && added.contains("content") && added["id"] == ids.front())
        token = text_of(added["content"]);
    }
    file.insist(!token.empty(), form,
                "what comes before a text must be one of added_tokens, so add it there");
  }
  return token;
}

void check_byte_pair_model(const Settings& file) {
  file.one_of("model/type", {"BPE"});
  file.one_of("model/byte_fallback", {false});
  file.one_of("model/dropout", {0});
  file.one_of("model/continuing_subword_prefix", {""});
  file.one_of("model/end_of_word_suffix", {""});
}

/// These two know what `hugging_face_tokenizer_files` writes.
bool describes_words(const Settings& file) {
  return file["model/type"] == "WordLevel" && file["model/unk_token"] == unknown_word &&
         file["normalizer"] == heading_remover() && file["pre_tokenizer/type"] == "WhitespaceSplit";
}

bool describes_characters(const Settings& file) {
  return file["model/merges"].empty() && file["normalizer"].is_null() && file["pre_tokenizer"].is_null() &&
         file["decoder/type"] == "Fuse";
}

}  // namespace

Vocabulary read_pipeline(const Settings& file) {
  require(file["model"].is_object(), "'{}' has no `model`, so it is not a tokenizer.json; check the path",
          file.path());
  // `truncation` and `padding` only record the last call before the file was saved, and are not read.
  Vocabulary vocabulary{"bpe"};
  const bool has_added = !file["added_tokens"].empty();
  if (!describes_words(file) || has_added) check_byte_pair_model(file);
  vocabulary.begin_token = read_begin_token(file);
  if (!has_added && describes_words(file)) return {"word"};
  if (!has_added && describes_characters(file)) return {"char"};

  vocabulary.chunking = read_chunking(file);
  vocabulary.nfc = read_nfc(file);
  vocabulary.whole_chunks = file.flag("model/ignore_merges", false);
  for (const std::string& step : steps_at(file, "decoder", "decoders"))
    file.one_of(step + "/type", {"ByteLevel"});
  return vocabulary;
}

}  // namespace tacet::internal
