// `tacet sample`: streams a run's continuation of a prompt.
#include <nlohmann/json.hpp>

#include "apps/cli/run_flags.h"
#include "engine/check.h"
#include "nn/models/generate.h"
#include "nn/tokenizers/unicode.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

/// A model needs a token to start from. A line break or a full stop says that something new begins.
std::int32_t opening_token(const Tokenizer& tokenizer) {
  for (const char* wanted : {"\n", " .", " <unk>"}) {
    for (std::int32_t id = static_cast<std::int32_t>(tokenizer.size()) - 1; id >= 0; --id) {
      if (tokenizer.bytes(id) == wanted) return id;
    }
  }
  return 0;
}

Json rows_json(const Tensor& matrix) {
  Json rows = Json::array();
  for (Index row = 0; row < matrix.size(0); ++row) rows.push_back(slice(matrix, 0, row, 1).values());
  return rows;
}

class SampleCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    const std::vector<Flag> own{
        {"--prompt", &prompt_, "The text to continue (a line break)"},
        {"--tokens", &tokens_, "How many tokens to add (500)"},
        {"--temperature", &sampling_.temperature, "Lower is tamer; 0 takes the likeliest token (1)"},
        {"--top-k", &sampling_.top_k, "Draw only from this many of the likeliest tokens (all)"},
        {"--top-p", &sampling_.top_p, "Draw only from the likeliest, up to this total probability (1)"}};
    return joined({run_.flags(), own});
  }

  Json run(const Context& context) override {
    require(tokens_ >= 0, "--tokens cannot be negative");
    sampling_.check();
    const Run opened = run_.open(context);
    internal::require_causal(opened.model->config());
    const Tokenizer& tokenizer = *opened.tokenizer;
    const std::vector<std::int32_t> prompt_ids = encode_prompt(tokenizer, opened.model->config().length);

    internal::Utf8Stream stream;
    std::string text;
    std::vector<std::int32_t> ids;
    const auto show = [&](const std::string& piece) {
      context.print(piece);
      text += piece;
    };
    context.print(prompt_);
    const auto take = [&](std::int32_t id) {
      ids.push_back(id);
      show(stream.add(tokenizer.bytes(id)));
    };
    const Random random = Random(context.seed).fork("sample");
    Json log_probabilities = Json::array();
    Json masses = Json::array();
    if (context.json) {
      generate_with_masses(*opened.model, prompt_ids, tokens_, tokenizer.size(), sampling_, random,
                           [&](const DrawnToken& token) {
                             take(token.id);
                             log_probabilities.push_back(token.log_probability);
                             masses.push_back(rows_json(token.masses));
                           });
    } else {
      generate(*opened.model, prompt_ids, tokens_, tokenizer.size(), sampling_, random, take);
    }
    show(stream.finish());
    context.print("\n");
    return {{"text", text},
            {"ids", ids},
            {"prompt_ids", prompt_ids},
            {"logprobs", log_probabilities},
            {"mass", masses}};
  }

 private:
  std::vector<std::int32_t> encode_prompt(const Tokenizer& tokenizer, Index length) const {
    std::vector<std::int32_t> ids;
    try {
      ids = tokenizer.encode(prompt_);
    } catch (const Error& error) {
      fail("in the prompt: {}", error.what());
    }
    if (const auto begin = tokenizer.begin_of_text(); begin && (ids.empty() || ids[0] != *begin))
      ids.insert(ids.begin(), *begin);
    if (ids.empty()) ids.push_back(opening_token(tokenizer));
    if (static_cast<Index>(ids.size()) > length)
      warn(fmt::format("the prompt has {} tokens, and the model reads only the last {}", ids.size(), length));
    return ids;
  }

  RunFlags run_;
  std::string prompt_;
  Index tokens_ = 500;
  Sampling sampling_;
};

}  // namespace

std::unique_ptr<Command> sample_command() { return std::make_unique<SampleCommand>(); }

}  // namespace tacet::apps
