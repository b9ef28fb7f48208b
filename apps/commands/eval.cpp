// `tacet eval`: a trained model's loss on a whole text.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/check/first_use.h"
#include "apps/cli/progress.h"
#include "apps/cli/run_flags.h"
#include "apps/cli/train_flags.h"
#include "apps/lab/token_losses.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "nn/data/corpus.h"
#include "nn/models/calibration.h"
#include "nn/models/causality.h"
#include "nn/tokenizers/vocabulary.h"
#include "nn/train/evaluate.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"
#include "ops/view.h"

namespace tacet::apps {
namespace {

/// Rounds each token to 255 levels spread over its own largest value. One outlier coarsens all the rest.
Tensor rounded_to_int8(const Tensor& x) {
  const Tensor level = maximum(amax(abs(x), -1), 1e-30) / 127;
  return cast(round(x / level) * level, x.dtype());
}

class EvalCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    const Flag data{
        "--data", &reading_.data,
        "A file, a pipe, or a folder's validation files; several are joined (the run's validation text)"};
    const std::vector<Flag> own{
        {"--documents",
         &documents_,
         "Whether attention runs on from one document into the next (as trained)",
         {"joined", "separate"}},
        {"--length", &lengths_, "Tokens in a window; a list gives a row for each (as trained)"},
        {"--window", &window_,
         "Replaces every layer's window: drops the keys this many places away or more (as trained; 0: "
         "none)"},
        {"--int8", &int8_, "Round each token's input to the linear layers to 8 bits"},
        {"--gap", &gap_, "Also give the loss on shuffled text less the ordinary loss"},
        {"--per-token", &per_token_, "Write a CSV with each token's loss and entropy, and every head's mass"},
        {"--calibration", &calibration_,
         "Ask whether the heads' masses foretell a wrong token better than the output does"}};
    return joined({run_.flags(), {data}, reading_.reading_flags(), own});
  }

  Json run(const Context& context) override {
    require(window_.value_or(0) >= 0, "--window must be 0 (none) or more, not {}", window_.value_or(0));
    const Run run = run_.open(context);
    const Transformer& model = *run.model;
    check_lengths(model.config());
    require(!per_token_ || lengths_.size() == 1, "--per-token takes one --length, not a list");
    if (per_token_) table_.emplace(*per_token_, model.config(), *run.tokenizer);
    const TokenSequence tokens = text(run, context);
    find_trained_part(tokens, run.data.sample);
    if (int8_) {
      for (nn::Linear* linear : run.model->block_linears()) linear->input_hook = rounded_to_int8;
    }
    const Pass pass{.window = window_};
    const bool leaks = model.config().causal && reads_future(model, pass);
    if (*std::max_element(lengths_.begin(), lengths_.end()) > tokens.size() && tokens.size() >= 2)
      warn(fmt::format("the text has only {} tokens, so no window is longer than that", tokens.size()));

    Json rows = Json::array();
    for (const Index length : lengths_) rows.push_back(measure(model, tokens, {length, pass}, leaks));
    if (!contents_.empty()) note(contents_);
    if (trained_tokens_ > 0)
      note(
          fmt::format("the run trained on the first {} of these tokens (train_loss), and not on the rest "
                      "(valid_loss); judge it by the second",
                      trained_tokens_));
    if (trained_tokens_ == 0) name_training_files(run.data.data);
    if (leaks) warn(future_warning(model));
    if (table_) table_->finish();
    const std::string resolved = model.config().resolved();
    context.print(fmt::format("attention: {}\n{}", internal::shortest_pattern(resolved), loss_table(rows)));
    Json result = rows[0];
    result["attention"] = model.config().attention;
    result["resolved"] = resolved;
    result["steps"] = model.steps_trained();
    result["rows"] = rows;
    return result;
  }

 private:
  void check_lengths(const ModelConfig& model) {
    if (lengths_.empty()) lengths_ = {model.length};
    for (const Index length : lengths_) {
      require(length >= 1, "--length must be 1 or more, not {}", length);
      require(length <= model.table_rows() || !model.has_position_table(),
              "the model has learned {} positions, so --length cannot be {}; only a model without a position "
              "table goes past its length",
              model.table_rows(), length);
    }
  }

  TokenSequence text(const Run& run, const Context& context) {
    reading_.require_files_to_read();
    internal::DataRequest request = reading_.data_request();
    std::swap(request.data, request.valid);
    Corpus corpus = reading_.data
                        ? internal::load_validation(request, run.tokenizer)
                        : Corpus{.tokenizer = run.tokenizer, .valid = validation_tokens(run_.folder)};
    require(!corpus.valid.empty(), "'{}' has no validation text; name a file with --data", run_.folder);
    if (documents_ ? *documents_ == "separate" : run.recipe.documents == Documents::separate) {
      require_separable(run.model->config());
      GpuUse use = use_of_model(run.model->config(), run.model->dtype(), false);
      use.masking = true;
      require_right_kernels(context.device, use);
      corpus.separate_documents();
    }
    for (const std::string& line : corpus.warnings) warn_unless_refused(line);
    contents_ = corpus.contents;
    return corpus.valid;
  }

  /// The run's own text is known by its end, wherever the file lies now.
  void find_trained_part(const TokenSequence& tokens, internal::HeldOutSample sample) {
    if (!reading_.data) return;
    const std::optional<Index> start =
        internal::start_of_validation(tokens, validation_tokens(run_.folder), sample);
    // A run's validation file may also be named after some other text.
    if (start >= 2 && (reading_.data.values.size() == 1 || start == internal::training_share(tokens.size())))
      trained_tokens_ = *start;
  }

  void name_training_files(const std::vector<std::string>& trained) const {
    for (const std::string& path : reading_.data.values) {
      std::error_code missing;
      const auto is_same = [&](const std::string& other) {
        return std::filesystem::equivalent(path, other, missing);
      };
      if (std::filesystem::is_regular_file(path, missing) && std::ranges::any_of(trained, is_same))
        note(fmt::format("the run trained on '{}', so this is no held-out loss", path));
    }
  }

  Json measure(const Transformer& model, const TokenSequence& tokens, EvaluationOptions options, bool leaks) {
    std::optional<Progress> progress;
    options.progress = [&](Index done, Index windows) {
      if (!progress) progress.emplace("window", windows, done);
      if (done < windows) {
        progress->update(done);
      } else {
        progress.reset();
      }
    };
    const auto finite = [&](double loss) {
      if (!std::isfinite(loss))
        throw std::runtime_error("the loss is not finite: the model overflows on this text" +
                                 blame_on_text(model, tokens, options));
      return loss;
    };
    const Score score = evaluate(model, tokens, options);
    Json row{{"length", options.length}, {"loss", finite(score.loss)}};
    if (leaks) row["hidden_future_loss"] = finite(hidden_future_loss(model, tokens, options));
    if (trained_tokens_ > 0) {
      const TokenSequence held_out = tokens.part(trained_tokens_, tokens.size() - trained_tokens_);
      row["train_loss"] = finite(evaluate(model, tokens.part(0, trained_tokens_), options).loss);
      row["valid_loss"] = finite(evaluate(model, held_out, options).loss);
      if (leaks) row["valid_hidden_future_loss"] = finite(hidden_future_loss(model, held_out, options));
    }
    row["perplexity"] = std::exp(std::min(score.loss, 700.0));  // JSON has no infinity
    if (gap_)
      row["gap"] =
          finite(evaluate(model, shuffled(tokens, model.config().vocabulary), options).loss) - score.loss;
    row["tokens"] = score.tokens;
    if (table_ || calibration_) row.update(token_by_token(model, tokens, options));
    row["by_position"] = loss_by_position(score);
    return row;
  }

  /// Only a calibration needs all the scores at once.
  Json token_by_token(const Transformer& model, const TokenSequence& tokens,
                      const EvaluationOptions& options) {
    TokenScores scores;
    each_evaluation_batch(model, tokens, options, [&](const Batch& batch, const Pass& pass) {
      if (!calibration_) scores = {};
      const Index first = scores.size();
      scores.add(model, batch.ids, batch.targets, pass);
      if (table_) table_->add(scores, first);
    });
    if (!calibration_) return Json::object();
    const Calibration found = calibrate(scores);
    return {{"auroc_confidence", found.auroc_confidence},
            {"auroc_mass", found.auroc_mass},
            {"auroc_both", found.auroc_both}};
  }

  static std::string loss_table(Json rows) {
    for (Json& row : rows) row.erase("by_position");
    std::vector<std::vector<std::string>> cells(1);
    for (const auto& item : rows[0].items()) cells[0].push_back(item.key());
    for (const Json& row : rows) {
      std::vector<std::string>& line = cells.emplace_back();
      for (const Json& value : row)
        line.push_back(value.is_number_float() ? fmt::format("{:#.5g}", value.get<double>()) : value.dump());
    }
    return format_table(cells);
  }

  RunFlags run_;
  TrainFlags reading_;  // only --data, and the flags that say how it is read
  std::string contents_;
  Index trained_tokens_ = 0;  // at the start of the text, if it is the run's own
  std::optional<std::string> documents_;
  std::vector<Index> lengths_;
  std::optional<Index> window_;
  bool int8_ = false, gap_ = false, calibration_ = false;
  std::optional<std::string> per_token_;
  std::optional<TokenTable> table_;
};

}  // namespace

std::unique_ptr<Command> eval_command() { return std::make_unique<EvalCommand>(); }

}  // namespace tacet::apps
