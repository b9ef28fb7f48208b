// `tacet demo`: the headline in two minutes. A bare `./run` calls it.
#include "apps/lab/compare/display.h"
#include "apps/lab/reproduce/study.h"
#include "engine/check.h"

namespace tacet::apps {
namespace {

class DemoCommand final : public Command {
 public:
  std::vector<Flag> flags() override { return options_.flags("runs/demo"); }

  Json run(const Context& context) override {
    options_.out = options_.out.value_or("runs/demo");
    Study study(options_, context);
    Page page = study.new_page("Tacet: attention that can stay silent");
    const auto show = [&](const std::string& name, const char* story, const Comparison& comparison) {
      context.print(fmt::format("\n{}: {}\n", name, story));
      page.paragraph(fmt::format("{}: {}", name, story));
      Json result = study.compare(name, comparison);
      context.print("\n" + comparison_text(result));
      return result;
    };
    show("recall",
         "one head must name the value that follows a key. Softmax (sm) cannot;\nit can once its keys are "
         "smoothed along time (fir).",
         {"sm,sm_fir,pn_fir_tau", {.task = "recall"}});
    show("abstain",
         "the key may be absent, and the head must then say nothing. Softmax with fir\n"
         "cannot hold back, and without fir it learns never to answer. Power norm with a\n"
         "threshold (pn, tau) can do both, but some seeds get stuck; a warm start prevents that.",
         {"sm_fir,pn_fir_tau,pn_fir_tau:start=-1:warm=1200,sm", {.task = "abstain"}});
    const Json text = show("text",
                           "the same attention in a small language model with today's recipe, the\npreset "
                           "modern. sm_fir is the rival to beat.",
                           {"sm,sm_fir,pn_fir_tau:start=-1:warm=300", study.small_language_model()});

    const std::string folder = text["rows"][2]["runs"].at(0);
    const std::string sample =
        study.run({"sample", folder, "--tokens", "240", "--temperature", "0.7"})["text"];
    page.paragraph("What the small pn_fir_tau model writes:");
    page.code(sample);
    Json result = study.finish(page);
    result["sample"] = sample;
    context.print(
        fmt::format("\nWhat the pn_fir_tau model writes:\n{}\n\nNext, on a text of your own:\n  ./run "
                    "compare --data book.txt --attention sm,sm_fir,pn_fir_tau\n\nreport: {}\n",
                    sample, result["report"].get<std::string>()));
    return result;
  }

 private:
  StudyOptions options_;
};

}  // namespace

std::unique_ptr<Command> demo_command() { return std::make_unique<DemoCommand>(); }

}  // namespace tacet::apps
