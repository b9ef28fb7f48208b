// `tacet inspect`: what each layer and head of a run does with a text.
#include <nlohmann/json.hpp>

#include "apps/cli/run_flags.h"
#include "apps/lab/inspect/show.h"
#include "engine/check.h"
#include "nn/data/stories.h"

namespace tacet::apps {
namespace {

class InspectCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    std::vector<Flag> all = run_.flags();
    all.insert(all.end(),
               {{"--text", &text_, "What the model reads (default: the start of the run's validation text)"},
                {"--length", &length_, "Tokens in a window (default: as in training, but at most 256)"},
                {"--windows", &windows_, "The most windows to measure over"},
                {"--show", &shown_, "The most tokens in an attention map"},
                {"--out", &page_, "The page to write (default: RUN/inspect.html)"}});
    return all;
  }

  Json run(const Context& context) override {
    require(windows_ >= 1 && shown_ >= 1 && length_.value_or(1) >= 1,
            "--length, --windows and --show must each be at least 1");
    const std::string path = page_.value_or(run_.folder + "/inspect.html");
    require(path.ends_with(".html"), "--out names the page, so it must end in .html, which '{}' does not",
            path);
    const Run run = run_.open(context);
    const std::vector<std::vector<std::int32_t>> windows = read_windows(run);

    std::vector<std::string> pieces;
    for (const std::int32_t id : windows[0]) pieces.push_back(run.tokenizer->bytes(id));
    const Index shown = std::min<Index>(shown_, std::ssize(pieces));
    const std::vector<LayerFindings> layers = inspect_model(*run.model, windows, shown);

    const std::size_t tokens = windows[0].size() * (windows.size() - 1) + windows.back().size();
    const std::string source =
        fmt::format("{}, {} weights, over {} tokens in {} window{}", run_.folder, run_.weights, tokens,
                    windows.size(), windows.size() == 1 ? "" : "s");
    Page page("Inside " + run.model->config().attention, path);
    page.paragraph(
        fmt::format("{}. This is the first window, and the maps show its first {} tokens.", source, shown));
    page.code(run.tokenizer->decode(windows[0]));
    add_findings(page, layers, pieces, shown);
    page.save();

    context.print(fmt::format("{}\n\n{}\nattention maps, plots and the columns' meanings: {}\n", source,
                              findings_as_text(layers), path));
    return {{"tokens", tokens}, {"page", path}, {"layers", findings_as_json(layers)}};
  }

 private:
  /// A run that was not trained here has no validation text, and reads the built-in one.
  TokenSequence read_tokens(const Run& run) const {
    TokenSequence tokens = text_ ? TokenSequence() : validation_tokens(run_.folder);
    if (!tokens.empty()) return tokens;
    return {run.tokenizer->encode(text_ ? *text_ : internal::built_in_text()), run.tokenizer->size()};
  }

  std::vector<std::vector<std::int32_t>> read_windows(const Run& run) const {
    const TokenSequence tokens = read_tokens(run);
    require(!tokens.empty(), "--text holds no token; give some text, or leave the flag out");
    const Index length =
        std::min(length_.value_or(std::min<Index>(run.model->config().length, 256)), tokens.size());
    std::vector<std::vector<std::int32_t>> windows;
    Index used = 0;
    for (; used < tokens.size() && static_cast<Index>(windows.size()) < windows_; used += length)
      windows.push_back(tokens.ids(used, std::min(length, tokens.size() - used)));
    if (text_ && used < tokens.size())
      warn(fmt::format("only the first {} of the text's {} tokens are read; raise --windows", used,
                       tokens.size()));
    return windows;
  }

  RunFlags run_;
  std::optional<std::string> text_, page_;
  std::optional<Index> length_;
  Index windows_ = 8, shown_ = 46;  // two such maps fit side by side
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace tacet::apps
