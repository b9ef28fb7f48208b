// Pages, figures and spreadsheets.
#include <catch2/catch.hpp>
#include <cmath>
#include <filesystem>
#include <set>

#include "apps/report/canvas.h"
#include "apps/report/heat_map.h"
#include "apps/report/page.h"
#include "apps/report/plot.h"
#include "apps/report/table.h"
#include "tests/support/temp_folder.h"

namespace tacet::testing::report {
namespace {

/// The number that follows the last `key` before the first `mark`.
double number_after(const std::string& svg, const std::string& key, const std::string& mark) {
  return std::stod(svg.substr(svg.rfind(key, svg.find(mark)) + key.size()));
}

TEST_CASE("text stays text in a page, a plot and a spreadsheet", "[report]") {
  CHECK(apps::escape_markup("<a b=\"c\">&é\x01\xFF\xED\xA0\x80") ==
        "&lt;a b=&quot;c&quot;&gt;&amp;é&#9217;\uFFFD\uFFFD\uFFFD\uFFFD");
  CHECK(apps::format_csv({{"=1+1", "-1.5e-3", "-x", "a,\"b\"", ""}}) ==
        "'=1+1,-1.5e-3,'-x,\"a,\"\"b\"\"\",\n");
  const double nan = std::nan("");
  apps::Palette palette;
  for (const apps::Figure& figure :
       {draw(apps::LinePlot{"<i>", "<i>", "<i>", {{"<i>", {1, 2, 3}, {0, nan, HUGE_VAL}}}, true, true},
             palette),
        draw(apps::DotPlot{"<i>", "<i>", {{"<i>", {1, 1, nan}, 1, 1, 1}, {"empty"}}}, palette),
        draw(apps::HeatMap{"<i>", 2, {0, nan, -1, 1}, {"<i>", "b"}, {"<i>", "b"}})}) {
    for (const char* wrong : {"<i>", "nan", "inf"}) CHECK_THAT(figure.svg, !Catch::Contains(wrong));
  }
}

TEST_CASE("a figure holds its whole caption, and needs no browser", "[report]") {
  apps::Palette palette;
  const std::string caption(120, 'x');
  const std::string svg = draw(apps::DotPlot{"title", caption, {{"row", {1, 2}, 1.5, 1, 2}}}, palette).svg;
  const double width = number_after(svg, " width=\"", ">");
  const double middle = number_after(svg, " x=\"", caption);
  CHECK(middle - apps::label_width(caption) / 2 >= 0);
  CHECK(middle + apps::label_width(caption) / 2 <= width);
  CHECK_THAT(svg, !Catch::Contains("var("));
}

TEST_CASE("a legend holds a long name whole", "[report]") {
  apps::Palette palette;
  const std::string name(120, 'x');
  const std::string svg = draw(apps::LinePlot{"title", "x", "y", {{name, {1, 2}, {1, 2}}}}, palette).svg;
  CHECK(number_after(svg, " x=\"", name) + apps::label_width(name) <= number_after(svg, " width=\"", ">"));
}

TEST_CASE("a name keeps its colour, and seven names share none", "[report]") {
  apps::Palette palette;
  const std::string first = palette.colour_of("pn");
  std::set<std::string> colours;
  for (const char* name : {"a", "b", "sm", "c", "d", "e", "pn"}) colours.insert(palette.colour_of(name));
  CHECK(colours.size() == 7);
  CHECK(palette.colour_of("pn") == first);
}

TEST_CASE("a page takes away the figures of the page that it replaces, and no other file", "[report]") {
  const TempFolder folder;
  const auto save = [&](const std::string& title) {
    apps::Page page("page", folder / "report.html");
    page.figures({{title, "<svg/>", "x"}, {"both", "<svg/>", "x"}});
    page.save();
  };
  save("first");
  folder.write("report-figures/mine.svg", "");
  save("second");
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "report-figures"))
    names.insert(entry.path().filename());
  CHECK(names == std::set<std::string>{"both.csv", "both.svg", "mine.svg", "second.csv", "second.svg"});
}

TEST_CASE("a plot's axis holds the whole interval of two seeds", "[report]") {
  apps::Palette palette;
  const std::string svg = draw(apps::DotPlot{"title", "x", {{"row", {1, 2}, 1.5, -5, 8}}}, palette).svg;
  const double dots_apart =
      number_after(svg, " cx=\"", "<title>2<") - number_after(svg, " cx=\"", "<title>1<");
  const double ribbon_left = number_after(svg, "d=\"M", "class=\"ribbon");
  CHECK(number_after(svg, " cx=\"", "<title>1<") - ribbon_left == Approx(6 * dots_apart).epsilon(0.01));
}

}  // namespace
}  // namespace tacet::testing::report
