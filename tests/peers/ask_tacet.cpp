// Writes down what the library computes, for the scripts of this folder to compare with their peers.
//   ask_tacet tensors IN OUT [RUN TEXT]   copies the tensors; with a run, adds the logits of `ids` and the
//   text's tokens ask_tacet tokenizer FOLDER            encodes FOLDER/text.txt by FOLDER/source, and exports
//   into FOLDER
#include <cstdio>

#include "engine/check.h"
#include "engine/io/files.h"
#include "engine/io/safetensors.h"
#include "nn/data/corpus.h"
#include "nn/runs/run.h"
#include "tests/support/tokenizers.h"

namespace tacet::testing {
namespace {

void add_answers_of_run(std::map<std::string, Tensor>& tensors, const std::string& folder,
                        const std::string& text) {
  const NoRecording no_recording;
  const Run run = load_run(folder);
  const TokenSequence tokens = load_tokens(text, *run.tokenizer);
  tensors["tokens"] = Tensor::from(tokens.ids(0, tokens.size()), {tokens.size()});
  tensors["logits"] = run.model->logits(tensors.at("ids"));
}

void answer_for_tokenizer(const std::string& folder) {
  using Ids = std::vector<std::int32_t>;
  // The tokenizer is loaded again without the source's files, so that the export is all our own.
  internal::write_file(folder + "/vocabulary.json", load_tokenizer(folder + "/source")->serialised());
  const auto tokenizer = load_tokenizer(folder);
  const std::string text = internal::read_file(folder + "/text.txt");
  nlohmann::json found{{"ids", tokenizer->encode(text)},
                       {"pieces", encode_in_pieces(*tokenizer, text, 37).ids}};
  found["decoded"] = internal::Utf8Stream().add(tokenizer->decode(found["ids"]));
  found["begin"] = tokenizer->begin_of_text() ? Ids{*tokenizer->begin_of_text()} : Ids{};
  internal::write_file(folder + "/found.json", found.dump());
  export_tokenizer(*tokenizer, folder);
  require(load_tokenizer(folder + "/tokenizer.json")->serialised() == tokenizer->serialised(),
          "the exported tokenizer does not load as the same tokenizer");
}

void answer(const std::vector<std::string>& words) {
  if (words.size() == 2 && words[0] == "tokenizer") return answer_for_tokenizer(words[1]);
  require((words.size() == 3 || words.size() == 5) && words[0] == "tensors",
          "give `tensors IN OUT [RUN TEXT]` or `tokenizer FOLDER`");
  std::map<std::string, Tensor> tensors = load_tensors(words[1]);
  if (words.size() == 5) add_answers_of_run(tensors, words[3], words[4]);
  save_tensors(words[2], tensors);
}

}  // namespace
}  // namespace tacet::testing

int main(int count, char** words) {
  try {
    tacet::testing::answer({words + 1, words + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ask_tacet: %s\n", error.what());
    return 1;
  }
}
