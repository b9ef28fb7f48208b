// Internal: the advice that the library's messages end with. The library knows no flags, so these words name
// none. A program that has flags puts its own words in their place.
#pragma once

#include <string_view>

namespace tacet {

struct Advice {
  std::string_view use_bytes = "use the byte tokenizer";
  std::string_view use_characters = "use the character tokenizer";
  std::string_view name_text_key = "name the key that holds the text";
  std::string_view name_file_tokenizer = "name the tokenizer that made the ids";
  std::string_view shorten_window = "give more text or a shorter window";
  std::string_view train_encoder = "train an encoder on masked tokens";
  std::string_view train_decoder = "train one to predict the next token";
  std::string_view accumulate = "accumulate the batch in parts";
  std::string_view name_run = "name the folder that a training wrote";
  std::string_view import_first = "a Hugging Face folder must be imported first";
  std::string_view resume_or_replace = "resume it, replace it, or choose another folder";
  std::string_view replace_model = "replace it, or choose a new folder";
  std::string_view begin_from_weights = "begin a new run from its weights";
  std::string_view name_one_variant = "name one of them";
  std::string_view define_formula = "define the formula first, and use its name";
  std::string_view list_variants = "(docs/variants.md has them all)";
  std::string_view read_as_text = "to read it as it is, name the format text";
  std::string_view name_format = "name its format: text, jsonl, u8, u16 or u32";
  std::string_view name_splits = "rename the files, so that all name a split or none does";
};

/// The wording that messages use now.
inline Advice& advice() {
  static Advice wording;
  return wording;
}

}  // namespace tacet
