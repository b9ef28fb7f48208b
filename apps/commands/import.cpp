// `tacet import`: makes a run of a Hugging Face folder.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "apps/cli/command.h"
#include "engine/check.h"
#include "nn/hugging_face/folder.h"
#include "nn/runs/run.h"
#include "nn/runs/run_folder.h"

namespace tacet::apps {
namespace {

class ImportCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"FOLDER", &folder_, "A folder with config.json, safetensors weights and the tokenizer's files"},
            {"--out", &out_, "The run to make"},
            {"--force", &force_, "Replace a run that is there already"}};
  }

  Json run(const Context& context) override {
    require(!out_.empty(), "import needs --out RUN, the folder to write");
    std::error_code ignored;
    require(!std::filesystem::equivalent(folder_, out_, ignored),
            "--out is the folder being imported, whose files it would replace; name another");
    internal::require_room_for_run(out_, force_);
    const OpenedRun found = internal::read_hugging_face(folder_);
    write_run(out_, *found.model, *found.tokenizer, force_);

    const ModelConfig& config = found.model->config();
    const Index parameters = found.model->parameters().count();
    context.print(fmt::format("Imported {} layers of width {}, {} parameters in all, into {}\n",
                              config.layers, config.width, parameters, out_));
    return {{"run", out_},
            {"parameters", parameters},
            {"layers", config.layers},
            {"heads", config.heads},
            {"width", config.width},
            {"length", config.length},
            {"vocabulary", config.vocabulary}};
  }

 private:
  std::string folder_, out_;
  bool force_ = false;
};

}  // namespace

std::unique_ptr<Command> import_command() { return std::make_unique<ImportCommand>(); }

}  // namespace tacet::apps
