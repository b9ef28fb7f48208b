// `tacet list`: everything that has a name.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "apps/cli/command.h"
#include "apps/lab/tasks/task.h"
#include "apps/report/table.h"
#include "engine/check.h"
#include "engine/context.h"
#include "engine/device.h"
#include "nn/train/presets.h"
#include "ops/attention/core/catalogue.h"

namespace tacet::apps {
namespace {

class ListCommand final : public Command {
 public:
  std::vector<Flag> flags() override { return {}; }

  Json run(const Context& context) override {
    context.print("A variant is a base, any parts joined by _, and options after :, as in pn_fir_tau:p=8.\n");
    bases_and_parts(context);
    options(context);
    section(context, "presets", presets());
    section(context, "tasks", tasks());
    struct Named {
      std::string name, summary;
    };
    const bool has_bf16 = internal::backend(Device::cpu).multiplies_bf16();
    section(context, "devices",
            std::vector<Named>{
                {"cpu", describe(Device::cpu) + (has_bf16 ? "; it has instructions for --dtype bf16" : "")},
                {"cuda", (has_gpu() ? "" : "none: ") + describe(Device::cuda)}});
    return result_;
  }

 private:
  template <class Entries>
  void section(const Context& context, const std::string& title, const Entries& entries) {
    std::vector<std::vector<std::string>> rows;
    for (const auto& entry : entries) {
      rows.push_back({entry.name, entry.summary});
      result_[title].push_back({{"name", entry.name}, {"summary", entry.summary}});
    }
    context.print("\n" + title + "\n" + format_table(rows, "  "));
  }

  /// A defined formula hides a bundled one of its name.
  void bases_and_parts(const Context& context) {
    std::vector<internal::Base> hand_written;
    std::map<std::string, const internal::Base*> formulas = internal::defined_formulas();
    for (const internal::Base& part : internal::bundled_parts()) formulas.emplace(part.name, &part);
    for (const internal::Base& base : internal::all_bases()) {
      if (base.text.empty()) {
        hand_written.push_back(base);
      } else {
        formulas.emplace(base.name, &base);
      }
    }
    section(context, "bases", hand_written);
    formula_section(context, "bases", formulas);
    section(context, "parts", internal::all_parts());
    formula_section(context, "parts", formulas);
  }

  void formula_section(const Context& context, const std::string& title,
                       const std::map<std::string, const internal::Base*>& formulas) {
    std::vector<std::vector<std::string>> rows;
    for (const auto& [name, word] : formulas) {
      if (title != (word->wraps ? "parts" : "bases")) continue;
      rows.push_back({name, word->summary});
      const Json entry{{"name", name}, {"summary", word->summary}, {"formula", word->text}};
      result_[title].push_back(entry);
      result_["formulas"].push_back(entry);
    }
    context.print(
        fmt::format("\n{} that are formulas (`tacet explain NAME` shows one, and --define adds yours)\n{}",
                    title, format_table(rows, "  ")));
  }

  void options(const Context& context) {
    std::vector<std::vector<std::string>> rows;
    std::deque<internal::OwnedOption> all = internal::all_options();
    for (const auto& [name, word] : internal::defined_formulas()) {
      for (internal::OwnedOption& option : all) std::erase(option.owners, name);
      for (const internal::Option& option : word->options) {
        auto known = std::find(all.begin(), all.end(), option);
        if (known == all.end()) known = all.insert(known, {option, {}});
        known->owners.push_back(name);
      }
    }
    std::erase_if(all, [](const internal::OwnedOption& option) { return option.owners.empty(); });
    for (const internal::OwnedOption& option : all) {
      const std::string values =
          option.choices.empty() ? fmt::format("{:g}", option.preset) : listed(option.choices, "|");
      const std::string summary = (option.only_in_model ? "in a model: " : "") + option.summary;
      rows.push_back({option.name + "=" + values,
                      option.owners.size() > 3 ? "most bases" : listed(option.owners), summary});
      result_["options"].push_back(
          {{"name", option.name},
           {"of", option.owners},
           {"summary", summary},
           {"default", option.choices.empty() ? Json(option.preset) : Json(option.choices[0])},
           {"choices", option.choices}});
    }
    context.print("\noptions (the default comes first)\n" + format_table(rows, "  "));
  }

  Json result_;
};

}  // namespace

std::unique_ptr<Command> list_command() { return std::make_unique<ListCommand>(); }

}  // namespace tacet::apps
