// Internal: the advice that the library's messages end with. The library knows no flags, so a program that
// has some may put its own words in their place, as apps/cli/advice.cpp does.
#pragma once

#include <string_view>

namespace tacet::advice {

inline constexpr std::string_view use_bytes = "use the byte tokenizer";
inline constexpr std::string_view use_characters = "use the character tokenizer";
inline constexpr std::string_view name_text_key = "name the key that holds the text";
inline constexpr std::string_view name_file_tokenizer = "name the tokenizer that made the ids";
inline constexpr std::string_view shorten_window = "give more text or a shorter window";
inline constexpr std::string_view train_encoder = "train an encoder on masked tokens";
inline constexpr std::string_view train_decoder = "train one to predict the next token";
inline constexpr std::string_view accumulate = "accumulate the batch in parts";
inline constexpr std::string_view name_run = "name the folder that a training wrote";
inline constexpr std::string_view import_first = "a Hugging Face folder must be imported first";
inline constexpr std::string_view resume_or_replace = "resume it, replace it, or choose another folder";
inline constexpr std::string_view replace_model = "replace it, or choose a new folder";
inline constexpr std::string_view begin_from_weights = "begin a new run from its weights";
inline constexpr std::string_view name_one_variant = "name one of them";
inline constexpr std::string_view define_formula = "define the formula first, and use its name";
inline constexpr std::string_view list_variants = "(docs/variants.md has them all)";

}  // namespace tacet::advice
