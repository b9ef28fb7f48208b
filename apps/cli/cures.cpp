#include "apps/cli/cures.h"

#include "engine/cures.h"
#include "nn/data/readers/cures.h"

namespace tacet::apps {

std::string with_flags(std::string message) {
  static constexpr std::pair<std::string_view, std::string_view> in_flags[] = {
      {cures::use_bytes, "use --tokenizer byte"},
      {cures::use_characters, "use --tokenizer char"},
      {cures::name_text_key, "give --text-key the key that holds the text"},
      {cures::name_file_tokenizer, "train with the --tokenizer that made the ids"},
      {cures::read_as_text, "to read it as it is, use --format text"},
      {cures::name_format, "say what it is with --format text, jsonl, u8, u16 or u32"},
      {cures::name_splits,
       "name the held-out files with --valid and --test, or take all files alike with --splits none"},
      {cures::shorten_window, "give more text or a smaller --length"},
      {cures::train_encoder, "train an encoder with --objective masked"},
      {cures::train_decoder, "train one with --objective next"},
      {cures::accumulate, "split the batch with --accumulate"},
      {cures::name_run, "name the folder that `train --out` wrote"},
      {cures::import_first, "a Hugging Face folder needs `tacet import` first"},
      {cures::resume_or_replace,
       "continue it with `train --resume`, replace it with --force, or choose another folder"},
      {cures::replace_model, "replace it with --force, or choose another folder"},
      {cures::begin_from_weights, "start again from the weights with --from"},
      {cures::name_one_variant, "`tacet compare` takes several"},
      {cures::define_formula,
       "give the formula or its file to --define, and name it here, as in --define 'mine: relu(s) / n' "
       "--attention mine"},
      {cures::list_variants, "(`tacet list` shows them all)"}};
  for (const auto& [cure, flags] : in_flags) {
    if (message.ends_with(cure)) return message.replace(message.size() - cure.size(), cure.size(), flags);
  }
  return message;
}

}  // namespace tacet::apps
