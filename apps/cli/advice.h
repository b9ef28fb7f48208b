#pragma once

#include "engine/advice.h"

namespace tacet::apps {

/// The library's advice, in the words of this program's flags and commands.
inline constexpr Advice advice_in_flags{
    .use_bytes = "use --tokenizer byte",
    .use_characters = "use --tokenizer char",
    .name_text_key = "give --text-key the key that holds the text",
    .name_file_tokenizer = "train with the --tokenizer that made the ids",
    .shorten_window = "give more text or a smaller --length",
    .train_encoder = "train an encoder with --objective masked",
    .train_decoder = "train one with --objective next",
    .accumulate = "split the batch with --accumulate",
    .name_run = "name the folder that `train --out` wrote, or one in a comparison's trials/",
    .import_first = "a Hugging Face folder needs `tacet import` first",
    .resume_or_replace =
        "continue it with `train --resume`, replace it with --force, or choose another folder",
    .replace_model = "replace it with --force, or choose another folder",
    .begin_from_weights = "start again from the weights with --from",
    .name_one_variant = "`tacet compare` takes several",
    .define_formula =
        "give the formula or its file to --define, and name it here, as in --define 'mine: relu(s) / n' "
        "--attention mine",
    .list_variants = "(`tacet list` shows them all; a formula of your own needs --define)",
    .read_as_text = "to read it as it is, use --format text",
    .name_format = "say what it is with --format text, jsonl, u8, u16 or u32",
    .name_splits =
        "name the held-out files with --valid and --test, or take all files alike with --splits none"};

}  // namespace tacet::apps
