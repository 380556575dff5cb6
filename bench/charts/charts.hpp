// The charts of --plot and `lowmm report`. One that has nothing to show is an empty canvas.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "charts/section.hpp"

namespace lowmm::bench {

Canvas speedup_chart(const Section& section);
Canvas peer_chart(const Section& section);
Canvas time_chart(const Section& section);
Canvas roofline_chart(const Section& section);
Canvas accuracy_chart(const Section& section);

// As --charts spells them.
const std::vector<std::string>& chart_names();

// Those of the named charts that have something to show.
std::vector<std::pair<std::string, Canvas>> draw_charts(const Section& section,
                                                        const std::vector<std::string>& names);

// One SVG file with the charts of all sections.
std::string plot(std::span<const StoredRun> runs, const std::vector<std::string>& names = chart_names());

// One HTML file that needs no other: the charts, a table of all rows, and the environments.
std::string report_page(std::span<const StoredRun> runs,
                        const std::vector<std::string>& names = chart_names());

}  // namespace lowmm::bench
