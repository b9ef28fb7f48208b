#include "apps/cli/advice.h"

#include "engine/advice.h"
#include "nn/readers/advice.h"

namespace tacet::apps {

std::string with_flags(std::string message) {
  static constexpr std::pair<std::string_view, std::string_view> in_flags[] = {
      {advice::use_bytes, "use --tokenizer byte"},
      {advice::use_characters, "use --tokenizer char"},
      {advice::name_text_key, "give --text-key the key that holds the text"},
      {advice::name_file_tokenizer, "train with the --tokenizer that made the ids"},
      {advice::read_as_text, "to read it as it is, use --format text"},
      {advice::name_format, "say what it is with --format text, jsonl, u8, u16 or u32"},
      {advice::name_splits,
       "name the held-out files with --valid and --test, or take all files alike with --splits none"},
      {advice::shorten_window, "give more text or a smaller --length"},
      {advice::train_encoder, "train an encoder with --objective masked"},
      {advice::train_decoder, "train one with --objective next"},
      {advice::accumulate, "split the batch with --accumulate"},
      {advice::name_run, "name the folder that `train --out` wrote"},
      {advice::import_first, "a Hugging Face folder needs `tacet import` first"},
      {advice::resume_or_replace,
       "continue it with `train --resume`, replace it with --force, or choose another folder"},
      {advice::replace_model, "replace it with --force, or choose another folder"},
      {advice::begin_from_weights, "start again from the weights with --from"},
      {advice::name_one_variant, "`tacet compare` takes several"},
      {advice::define_formula,
       "give the formula or its file to --define, and name it here, as in --define 'mine: relu(s) / n' "
       "--attention mine"},
      {advice::list_variants, "(`tacet list` shows them all)"}};
  for (const auto& [cure, flags] : in_flags) {
    if (message.ends_with(cure)) return message.replace(message.size() - cure.size(), cure.size(), flags);
  }
  return message;
}

}  // namespace tacet::apps
