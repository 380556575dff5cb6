#include <fmt/core.h>

#include "cases/words.hpp"
#include "charts/charts.hpp"
#include "charts/page_assets.hpp"
#include "report/table.hpp"

namespace lowmm::bench {
namespace {

// Further rows are in the file but hidden, since a browser takes seconds to lay out ten thousand.
constexpr size_t kRowsAtFirst = 1000;

std::string text_cell(std::string_view text) { return "<td class=t>" + escaped(text); }

std::string number_cell(std::optional<double> value, fmt::format_string<double&> format) {
  return value ? "<td>" + fmt::format(format, *value) : "<td>";
}

std::string table_row(const StoredRow& row, const std::string& run_cell, bool hidden) {
  std::string text = fmt::format("<tr{}{}>{}", row.status == "wrong" ? " class=wrong" : "",
                                 hidden ? " hidden" : "", run_cell);
  for (const std::string& cell : {row.op, row.name.empty() ? row.shape : row.shape + " " + row.name,
                                  row.kernel, row.provider, names_of(row.settings)}) {
    text += text_cell(cell);
  }
  for (const std::optional<double> value : {row.us, row.us_p10, row.us_p90, row.tflops, row.gbps}) {
    text += "<td>" + figure(value);
  }
  text += number_cell(row.pct_peak, "{:.0f}") + number_cell(row.over_peer, "{:.2f}") +
          number_cell(row.over_baseline, "{:.2f}") + number_cell(row.kernel_error, "{:.1e}") +
          number_cell(row.sqnr_db, "{:.1f}");
  return text + text_cell(row.status) + text_cell(row.reason.empty() ? row.plan : row.reason) + "\n";
}

std::string results_table(std::span<const StoredRun> runs) {
  std::string text = fmt::format(
      "<h2 id=table>All results</h2>\n<p><input id=filter type=search placeholder=\"Filter, such as: fp8_row "
      "16x\" "
      "aria-label=Filter> <span id=count></span> <button id=more hidden>Show all</button></p>\n"
      "<div class=wide><table id=results data-limit={}>\n<thead><tr>",
      kRowsAtFirst);
  const auto add_titles = [&text](const char* kind, std::initializer_list<const char*> titles) {
    for (const char* title : titles) text += fmt::format("<th class={}><button>{}</button>", kind, title);
  };
  if (runs.size() > 1) add_titles("n", {"run"});
  add_titles("t", {"op", "shape", "kernel", "provider", "settings"});
  add_titles("n", {"time us", "p10", "p90", "TFLOPS", "GB/s", "% of peak", "vs peer", "vs baseline", "error",
                   "SQNR dB"});
  add_titles("t", {"status", "plan or reason"});
  text += "</thead>\n<tbody>\n";
  size_t count = 0;
  for (size_t run = 0; run < runs.size(); ++run) {
    const std::string run_cell = runs.size() > 1 ? fmt::format("<td>{}", run + 1) : "";
    for (const StoredRow& row : runs[run].rows) text += table_row(row, run_cell, ++count > kRowsAtFirst);
  }
  return text + "</tbody></table></div>\n";
}

std::string environments(std::span<const StoredRun> runs) {
  std::string text = "<h2 id=environment>Environment</h2>\n";
  for (size_t run = 0; run < runs.size(); ++run) {
    text += fmt::format("<h3>Run {}: {}</h3>\n<dl>\n", run + 1, escaped(runs[run].file));
    for (const auto& [key, value] : runs[run].environment) {
      if (!value.empty()) text += fmt::format("<dt>{}<dd>{}\n", escaped(key), escaped(value));
    }
    text += "</dl>\n";
  }
  return text;
}

// The answer of `advise`, as it prints it.
std::string pass_table(const StoredRun& run) {
  if (run.passes.empty()) return "";
  std::string text =
      "<div class=wide><table class=passes>\n<thead><tr><th>tokens<th class=t>kernel<th class=t>provider"
      "<th>pass ms<th>vs baseline<th>weights GB<th>SQNR dB<th class=t>remarks</thead>\n<tbody>\n";
  const auto scaled = [](std::optional<double> value, double factor) {
    return "<td>" + (value ? figure(*value * factor) : "");
  };
  for (const StoredPass& pass : run.passes) {
    text += (pass.recommended ? "<tr class=best>" : "<tr>") + number_cell(pass.tokens, "{:.0f}") +
            text_cell(pass.kernel) + text_cell(pass.provider) + scaled(pass.us, 1e-3) +
            number_cell(pass.speedup, "{:.2f}") + scaled(pass.weight_bytes, 1e-9) +
            (pass.us && !pass.sqnr_db ? "<td>exact" : number_cell(pass.sqnr_db, "{:.1f}")) +
            text_cell(pass.remarks) + "\n";
  }
  text += "</tbody></table></div>\n";
  for (const std::string& note : run.advice_notes) text += fmt::format("<p>{}</p>\n", escaped(note));
  return text;
}

// The notes at the top of the page, such as a recommendation.
std::string notes(std::span<const StoredRun> runs) {
  std::string text;
  for (const StoredRun& run : runs) {
    const auto add = [&](const char* kind, const std::string& note) {
      text += fmt::format("<p class={}>{}: {}</p>\n", kind, escaped(run.file), escaped(note));
    };
    if (const std::string outcome = run.fact("outcome"); !outcome.empty() && outcome != "complete") {
      add("warning", fmt::format("this run did not end ({}). {}", outcome, run.fact("message")));
    }
    if (const auto wrong = std::ranges::count(run.rows, "wrong", &StoredRow::status)) {
      add("warning", fmt::format("{} of its results are wrong.", wrong));
    }
    if (const std::string advice = run.fact("recommendation"); !advice.empty()) add("advice", advice);
    text += pass_table(run);
  }
  return text;
}

}  // namespace

std::string report_page(std::span<const StoredRun> runs, const std::vector<std::string>& names) {
  std::string links;
  std::string charts;
  size_t number = 0;
  for (const Section& section : sections_of(runs)) {
    links += fmt::format("<li><a href=#s{}>{}</a>\n", ++number, escaped(section.title));
    charts += fmt::format("<h2 id=s{}>{}</h2>\n", number, escaped(section.title));
    for (const auto& [name, chart] : draw_charts(section, names)) {
      charts += fmt::format("<figure class=\"wide {}\">{}</figure>\n", name, chart.svg(name + " chart"));
    }
  }
  std::string page = fmt::format(
      "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
      "<meta http-equiv=Content-Security-Policy "
      "content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
      "<title>lowmm report</title>\n<style>{}</style>\n<body>\n<h1>lowmm report</h1>\n{}"
      "<ul>\n{}<li><a href=#table>All results</a>\n<li><a href=#environment>Environment</a>\n</ul>\n",
      kPageStyle, notes(runs), links);
  page.append(charts).append(results_table(runs)).append(environments(runs));
  return page.append("<script>").append(kPageScript).append("</script>\n</body>\n</html>\n");
}

}  // namespace lowmm::bench
