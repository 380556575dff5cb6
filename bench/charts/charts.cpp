#include "charts/charts.hpp"

#include <algorithm>
#include <array>

namespace lowmm::bench {

const std::vector<std::string>& chart_names() {
  static const std::vector<std::string> names{"speedup", "peer", "time", "roofline", "accuracy"};
  return names;
}

std::vector<std::pair<std::string, Canvas>> draw_charts(const Section& section,
                                                        const std::vector<std::string>& names) {
  constexpr std::array kCharts{speedup_chart, peer_chart, time_chart, roofline_chart, accuracy_chart};
  std::vector<std::pair<std::string, Canvas>> drawn;
  for (const std::string& name : names) {
    Canvas canvas = kCharts.at(std::ranges::find(chart_names(), name) - chart_names().begin())(section);
    if (!canvas.empty()) drawn.emplace_back(name, std::move(canvas));
  }
  return drawn;
}

std::string plot(std::span<const StoredRun> runs, const std::vector<std::string>& names) {
  Canvas page;
  for (const Section& section : sections_of(runs)) {
    const std::string title = shortened(section.title, 140);
    page.text({12, page.height() + 26}, title, {.size = 14, .color = "#555"});
    page.reach({12 + text_width(title, 14), page.height() + 30});
    for (const auto& [name, chart] : draw_charts(section, names)) page.append(chart);
  }
  if (page.empty()) page.heading("No results", "");
  return page.svg("lowmm benchmark results");
}

}  // namespace lowmm::bench
