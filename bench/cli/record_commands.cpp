// `lowmm report` and `lowmm compare`, which read the records of earlier runs.
#include <fmt/core.h>

#include "cases/suggestion.hpp"
#include "cases/words.hpp"
#include "charts/charts.hpp"
#include "cli/commands.hpp"
#include "report/comparison.hpp"
#include "report/output_file.hpp"

namespace lowmm::bench {
namespace {

struct ReportFlags {
  std::vector<std::string> runs;
  std::optional<std::string> output;
  std::vector<std::string> charts;
};

struct CompareFlags {
  std::optional<std::string> before;
  std::optional<std::string> after;
  ComparisonOptions options;
};

std::vector<std::string> chosen_charts(const std::vector<std::string>& lists) {
  const std::vector<std::string> names = comma_separated(lists);
  for (const std::string& name : names) {
    if (std::ranges::count(chart_names(), name) > 0) continue;
    throw BadInput(fmt::format("--charts: '{}' is not one of {}.{}", name, names_of(chart_names()),
                               suggestion(name, chart_names())));
  }
  return names.empty() ? chart_names() : names;
}

ExitStatus report(const ReportFlags& flags) {
  const std::vector<std::string> charts = chosen_charts(flags.charts);
  const std::string path = flags.output.value_or("report.html");
  std::vector<StoredRun> runs;
  runs.reserve(flags.runs.size());
  for (const std::string& file : flags.runs) runs.push_back(open_run(file));
  const bool charts_only = lower_case(path).ends_with(".svg");
  OutputFile output(path, charts_only ? FileKind::svg : FileKind::page);
  const std::string written = output.write(charts_only ? plot(runs, charts) : report_page(runs, charts));
  if (!output.is_stream()) fmt::print("Report saved to {}\n", printable(written));
  return kDone;
}

ExitStatus compare(const CompareFlags& flags) {
  if (flags.options.threshold_percent.value_or(0) < 0) throw BadInput("--threshold: is negative");
  const StoredRun before = open_run(flags.before.value_or(""));
  const Comparison comparison = compare_runs(before, open_run(flags.after.value_or("")), flags.options);
  (void)std::fputs(comparison.text.c_str(), stdout);
  return comparison.regressed || comparison.unfinished ? kFailed : kDone;
}

}  // namespace

Command report_command() {
  const auto own = std::make_shared<ReportFlags>();
  Flags flags;
  flags.list("RUN.json", own->runs, "", "Records from --json");
  flags.text("--output", own->output, "FILE", "report.html by default; a name in .svg gets the charts alone");
  flags.list("--charts", own->charts, "NAME,...", "Some of " + names_of(chart_names()));
  return {"report",
          "Turn records into one HTML page that needs no network",
          {"report decode.json prefill.json --output report.html",
           "report decode.json --charts speedup --output speedup.svg"},
          flags,
          [own](const std::vector<std::string>&) { return report(*own); }};
}

Command compare_command() {
  const auto own = std::make_shared<CompareFlags>();
  Flags flags;
  flags.text("OLD.json", own->before, "", "A record from --json");
  flags.text("NEW.json", own->after, "", "A later one");
  flags.number("--threshold", own->options.threshold_percent, "PERCENT",
               "The change to allow beyond the recorded spread;\nby default 5 on a GPU and 25 on a CPU");
  flags.toggle("--all", own->options.all_rows, "List every row, not only those that changed");
  return {"compare",
          "Say what is faster, slower or within noise; exit with 1 on a regression or a failed run",
          {"compare old.json new.json", "compare old.json new.json --threshold 2 --all"},
          flags,
          [own](const std::vector<std::string>&) { return compare(*own); }};
}

}  // namespace lowmm::bench
