#include "apps/lab/survey/show.h"

#include "apps/lab/compare/display.h"
#include "apps/lab/survey/costs.h"
#include "apps/lab/survey/skills.h"
#include "apps/report/json_files.h"
#include "apps/report/table.h"

namespace tacet::apps {
namespace {

/// Empty for the baseline, and for a measure that is not in yet.
std::string verdict_at(const Json& row, const std::string& measure) {
  return row.value(Json::json_pointer("/" + measure + "/difference/verdict"), "");
}

std::string measure_cell(const Json& row, const std::string& measure) {
  if (!row.contains(measure)) return "";
  const std::string verdict = verdict_at(row, measure);
  const char* mark = verdict == "better" ? "+" : verdict == "worse" ? "-" : " ";
  return fmt::format("{:.3f}{}", row[measure]["mean"].get<double>(), mark);
}

std::string finding_for(const Json& row, const Json& result) {
  const Index pending = row["pending"].get<Index>() + result["rows"][0]["pending"].get<Index>();
  if (pending > 0) return fmt::format("runs still to be trained: {}", pending);
  Words findings;
  for (const char* verdict : {"better", "worse"}) {
    Words measures;
    for (const std::string measure : result["measures"]) {
      if (verdict_at(row, measure) == verdict) measures.push_back(measure);
    }
    if (!measures.empty()) findings.push_back(fmt::format("{} at {}", verdict, listed(measures)));
  }
  return findings.empty() ? "no clear difference" : listed(findings, "; ");
}

std::string survey_latex(const Json& result) {
  return fmt::format("{} It needs \\usepackage{{booktabs}}.\n% {}\n{}", latex_mark,
                     listed(split(survey_basis(result), '\n'), "\n% "), format_latex(result["table"]));
}

}  // namespace

Words cost_cells(const Json& row) {
  const double kib = row["cache_bytes"].get<double>() / 1024;
  return {fmt::format("{:.2f}", row["step_cost"].get<double>()),
          kib < 1000 ? fmt::format("{:.3g} KiB", kib) : fmt::format("{:.3g} MiB", kib / 1024)};
}

std::vector<Words> survey_table(const Json& result) {
  std::vector<Words> table{{"attention"}};
  for (const Skill& skill : skills()) table[0].insert(table[0].end(), {skill.name, "long"});
  table[0].insert(table[0].end(), {"step", "cache"});
  for (const Json& row : result["rows"]) {
    Words cells{row["attention"]};
    for (const std::string measure : result["measures"]) cells.push_back(measure_cell(row, measure));
    table.push_back(joined({cells, cost_cells(row)}));
  }
  return table;
}

std::string survey_answer(const Json& result) {
  const Json& rows = result["rows"];
  Words findings;  // each once, in the order of the rows
  std::map<std::string, Words> variants;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    const std::string finding = finding_for(rows[i], result);
    if (!variants.contains(finding)) findings.push_back(finding);
    variants[finding].push_back(rows[i]["attention"]);
  }
  const std::string baseline = rows[0]["attention"];
  Words lines;
  for (const std::string& finding : findings)
    lines.push_back(fmt::format("{} against {}: {}.", listed(variants[finding]), baseline, finding));
  return lines.empty() ? "Only the baseline was surveyed." : listed(lines, "\n");
}

std::string survey_basis(const Json& result) {
  const Index seeds = result["seeds"];
  return fmt::format(
      "text is a loss, and the other skills are accuracies; long is the same model on longer sequences.\n"
      "Each is the mean of {} seed{}, at the variant's best rate. + is clearly better than sm, and - clearly "
      "worse.\n"
      "step is a training step's time over sm's, and cache what decoding holds after {} tokens.",
      seeds, seeds == 1 ? "" : "s", cached_tokens);
}

std::string survey_text(const Json& result) {
  Words blocks{format_table(result["table"]), result["basis"].get<std::string>() + '\n'};
  if (!result["notes"].empty()) blocks.push_back(listed(result["notes"].get<Words>(), "\n") + '\n');
  blocks.push_back(result["answer"].get<std::string>() + '\n');
  return listed(blocks, "\n");
}

void claim_survey_folder(const std::string& out) {
  // The picture is written after results.json, so one that stands without it is not ours.
  require(!internal::path_exists(out + "/survey.svg") || internal::path_exists(out + "/results.json"),
          "'{}' holds a survey.svg that Tacet did not write; choose another --out", out);
  const std::string latex = out + "/results.tex";
  require(!internal::path_exists(latex) || internal::read_file(latex).starts_with(latex_mark),
          "'{}' holds a results.tex that Tacet did not write; choose another --out", out);
  claim_report_folder(out);
}

void write_survey(const Json& result, const std::string& out) {
  const Figure picture = survey_picture(result);
  Page page("What each mixer is good at", result["report"]);
  page.answer(result["answer"].get<std::string>());
  page.figures({picture});
  page.table(result["table"]);
  page.paragraph(result["basis"].get<std::string>());
  for (const std::string line : result["notes"]) page.paragraph(line);
  page.code(result["command"].get<std::string>());
  for (const Skill& skill : skills()) {
    page.fold(fmt::format("{} ({}) in full", skill.title, skill.name),
              [&] { add_comparison(page, result["comparisons"][skill.name]); });
  }
  page.save();
  write_json(out + "/results.json", result);
  internal::write_file(out + "/results.csv", picture.csv);
  internal::write_file(out + "/results.tex", survey_latex(result));
  internal::write_file(result["figure"], picture.svg);
}

}  // namespace tacet::apps
