// `tacet export`: makes a Hugging Face folder of a run.
#include <nlohmann/json.hpp>

#include "apps/cli/command.h"
#include "engine/check.h"
#include "nn/hugging_face/folder.h"

namespace tacet::apps {
namespace {

class ExportCommand final : public Command {
 public:
  std::vector<Flag> flags() override {
    return {{"RUN", &run_, "A run whose attention is softmax, with or without rope"},
            {"--out", &out_, "The folder to make, for transformers' Auto classes"},
            {"--weights",
             &weights_,
             "Those with the lowest validation loss, or the last (best)",
             {"best", "latest"}},
            {"--force", &force_, "Replace a model that was exported there"}};
  }

  Json run(const Context& context) override {
    require(!out_.empty(), "export needs --out FOLDER, the folder to write");
    const Run run = load_run(run_, {.weights = weights_ == "best" ? RunWeights::best : RunWeights::latest});
    const std::string type = internal::write_hugging_face(out_, run, force_);
    context.print(fmt::format("Exported {} as a {} model into {}\n", run_, type, out_));
    return {{"out", out_}, {"model_type", type}};
  }

 private:
  std::string run_, out_, weights_ = "best";
  bool force_ = false;
};

}  // namespace

std::unique_ptr<Command> export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace tacet::apps
