#include "charts/section.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "report/table.hpp"

namespace lowmm::bench {
namespace {

// Numbers names in the order in which they first come.
class Numbering {
 public:
  size_t of(const std::string& name) { return numbers_.try_emplace(name, numbers_.size()).first->second; }

 private:
  std::unordered_map<std::string, size_t> numbers_;
};

struct Source {
  const StoredRow* row;
  const StoredRun* run;
};

std::string kernel_label(const StoredRow& row) {
  return row.provider == "lowmm" ? row.kernel : row.provider + "/" + row.kernel;
}

// A label names only the settings in which one kernel's rows of one shape differ.
std::map<std::string, std::set<std::string>> telling_settings(const std::vector<Source>& sources) {
  std::unordered_map<std::string, const StoredRow*> first;
  std::map<std::string, std::set<std::string>> telling;
  for (const auto& [row, run] : sources) {
    const StoredRow* other = first.try_emplace(kernel_label(*row) + "\n" + row->shape, row).first->second;
    for (const auto& [one, two] : {std::pair(row, other), std::pair(other, row)}) {
      for (const std::string& setting : one->settings) {
        if (std::ranges::count(two->settings, setting) == 0) telling[kernel_label(*row)].insert(setting);
      }
    }
  }
  return telling;
}

bool replaces(const Source& later, const Source& earlier) {
  if (later.row->forced_plan != earlier.row->forced_plan) return earlier.row->forced_plan;
  if (later.run != earlier.run) return true;
  return later.row->us && (!earlier.row->us || later.row->us < earlier.row->us);
}

void choose_reference(Section& section) {
  for (const Series& series : section.series) {
    for (const auto& [shape, row] : series.rows) {
      if (row->op == "quantize") section.reference = "a copy of as many bytes";
      if (row->role == Role::baseline && row->us) section.reference = series.label;
      if (!section.reference.empty()) return;
    }
  }
  section.stand_in = 0;
  section.reference = section.series.front().label;
}

void fill(Section& section, const std::vector<Source>& sources) {
  auto telling = telling_settings(sources);
  Numbering shapes;
  Numbering labels;
  Numbering kernels;
  std::map<std::pair<size_t, size_t>, Source> chosen;
  for (const Source& source : sources) {
    const StoredRow& row = *source.row;
    std::string suffix;
    for (const std::string& setting : row.settings) {
      if (telling[kernel_label(row)].contains(setting)) suffix += " " + setting;
    }
    const size_t shape = shapes.of(row.shape);
    if (shape == section.shapes.size()) section.shapes.push_back(&row);
    const size_t series = labels.of(kernel_label(row) + suffix);
    if (series == section.series.size()) {
      const bool peer = row.role != Role::ours;
      section.series.push_back(
          {kernel_label(row) + suffix, {kernels.of((peer ? row.kernel : kernel_label(row)) + suffix), peer}});
    }
    const auto [kept, is_new] = chosen.try_emplace({series, shape}, source);
    if (!is_new && replaces(source, kept->second)) kept->second = source;
  }
  for (const auto& [place, source] : chosen) section.series[place.first].rows[place.second] = source.row;
  std::ranges::stable_sort(section.series, {},
                           [](const Series& one) { return std::pair(one.look.index, one.look.peer); });
  choose_reference(section);
}

}  // namespace

std::optional<double> Section::speedup(size_t shape, const StoredRow& row) const {
  if (!row.us) return std::nullopt;
  if (!stand_in) {
    if (row.op == "quantize") return row.over_peer;
    return row.role == Role::baseline ? 1 : row.over_baseline;
  }
  const auto& rows = series[*stand_in].rows;
  const auto found = rows.find(shape);
  const std::optional<double> reference_us = found == rows.end() ? std::nullopt : found->second->us;
  return reference_us ? std::optional(*reference_us / *row.us) : std::nullopt;
}

std::string tooltip(const Series& of, const StoredRow& row) {
  const std::string outcome = row.us ? figure(row.us) + " us" : row.status + " " + row.reason;
  return shortened(fmt::format("{}, {}: {}", row.shape, of.label, outcome), 300);
}

std::vector<Section> sections_of(std::span<const StoredRun> runs) {
  std::vector<Section> sections;
  std::vector<std::vector<Source>> sources;
  Numbering titles;
  for (const StoredRun& run : runs) {
    std::string method =
        fmt::format(" on {}: {} cache, {} timing", run.fact("device"), run.fact("cache"), run.fact("timing"));
    if (const std::string threads = run.fact("threads"); !threads.empty()) method += ", threads " + threads;
    method = shortened(fmt::format("{}, commit {}", method, run.fact("commit")), 300);
    for (const StoredRow& row : run.rows) {
      const size_t index = titles.of(row.op + method);
      if (index == sections.size()) {
        sections.push_back({row.op + method, run.peaks});
        sources.emplace_back();
      }
      sources[index].push_back({&row, &run});
    }
  }
  for (size_t i = 0; i < sections.size(); ++i) fill(sections[i], sources[i]);
  return sections;
}

}  // namespace lowmm::bench
