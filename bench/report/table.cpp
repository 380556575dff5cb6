#include "report/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace lowmm::bench {
namespace {

// Six characters at most below a million, and never an exponent.
std::string figure(std::optional<double> value) {
  if (!value) return "";
  const auto decimals = std::ranges::count_if(std::array{0.1, 1.0, 100.0, 1000.0},
                                              [&](double limit) { return *value < limit; });
  return fmt::format("{:.{}f}", *value, decimals);
}

std::string shown(std::optional<double> value, fmt::format_string<double&> format) {
  return value ? fmt::format(format, *value) : "";
}

std::string sqnr(const Result& row) {
  if (!row.accuracy) return "";
  return std::isinf(row.accuracy->sqnr_db) ? "exact" : fmt::format("{:.1f}", row.accuracy->sqnr_db);
}

std::string without_trailing_blanks(std::string line) {
  line.erase(line.find_last_not_of(' ') + 1);
  return line + "\n";
}

struct GeometricMean {
  double log_sum = 0;
  int count = 0;

  void add(std::optional<double> value) {
    if (!value) return;
    log_sum += std::log(*value);
    ++count;
  }
  std::optional<double> value() const {
    return count == 0 ? std::nullopt : std::optional(std::exp(log_sum / count));
  }
};

}  // namespace

Table::Table(const Environment& environment, size_t shape_width, size_t kernel_width)
    : environment_(environment),
      shape_width_(std::max<size_t>(shape_width, 7)),
      kernel_width_(std::max<size_t>(kernel_width, 6)) {
  const bool gemm = environment.op == Op::gemm;
  const bool on_gpu = environment.device.device.kind == Device::cuda;
  const Peaks peaks = environment.device.peaks;
  const auto add = [this](bool wanted, Column column) {
    if (wanted) columns_.push_back(std::move(column));
  };
  add(true, {"time us", 9, [](const Result& row) { return row.timing ? figure(row.timing->us) : ""; }});
  add(gemm, {"TFLOPS", 6, [](const Result& row) { return figure(row.tflops()); }});
  add(true, {"GB/s", 6, [](const Result& row) { return figure(row.gbps()); }});
  add(peaks.gbps > 0 && (!gemm || peaks.tflops_16bit > 0),
      {"peak", 4, [peaks](const Result& row) { return shown(row.percent_of_peak(peaks), "{:.0f}%"); }});
  std::string peer_title = on_gpu ? "vs peer" : "vs FP32";
  if (!gemm) peer_title = "vs copy";
  add(!gemm || !environment.peer.empty(),
      {peer_title, 7, [](const Result& row) { return shown(row.speedup_over_peer, "{:.2f}x"); }});
  add(gemm && on_gpu && !environment.peer.empty(),
      {"vs BF16", 7, [](const Result& row) { return shown(row.speedup_over_baseline, "{:.2f}x"); }});
  add(gemm, {"error", 7, [](const Result& row) {
               return row.accuracy ? shown(row.accuracy->kernel_error, "{:.1e}") : "";
             }});
  add(true, {"SQNR dB", 7, sqnr});
}

std::string Table::lead(std::string_view shape, std::string_view kernel, std::string_view provider) const {
  return fmt::format("{:{}}  {:{}}  {:8}", shape, shape_width_, kernel, kernel_width_, provider);
}

std::string Table::heading() const {
  const DeviceInfo& device = environment_.device;
  std::string text = device.device.kind == Device::cuda
                         ? fmt::format("{} ({} SMs): cold cache, CUDA graphs", device.name, device.processors)
                         : fmt::format("{} ({} thread{}): cold cache, wall clock", device.name,
                                       device.processors, device.processors == 1 ? "" : "s");
  if (!environment_.peer.empty()) {
    text += fmt::format(", beside {} {}", environment_.peer, environment_.peer_version);
  }
  text += "\n\n" + lead("shape", "kernel", "provider");
  for (const Column& column : columns_) text += fmt::format("  {:>{}}", column.title, column.width);
  return text + "  plan\n";
}

std::string Table::rows(std::span<const Result> of_one_shape) const {
  if (of_one_shape.empty()) return "";
  std::string text = "\n";
  if (!of_one_shape[0].tensor.empty()) text += printable(of_one_shape[0].tensor) + "\n";
  for (const Result& row : of_one_shape) {
    std::string line = lead(row.shape.label(), row.kernel, row.provider);
    if (row.status == Status::ok) {
      for (const Column& column : columns_) line += fmt::format("  {:>{}}", column.cell(row), column.width);
      line += "  " + row.plan;
    } else {
      line += fmt::format("  {}: {}", row.status == Status::wrong ? "WRONG" : name(row.status), row.reason);
      if (!row.plan.empty()) line += fmt::format(" [{}]", row.plan);
    }
    text += without_trailing_blanks(printable(line));
  }
  return text;
}

std::string Table::summary(std::span<const Result> results) const {
  std::map<std::pair<std::string, std::string>, std::pair<GeometricMean, GeometricMean>> means;
  for (const Result& row : results) {
    if (row.role != Role::ours || row.forced_plan) continue;
    auto& [peer, baseline] = means[{row.kernel, row.provider}];
    peer.add(row.speedup_over_peer);
    baseline.add(row.speedup_over_baseline);
  }
  std::string text;
  for (const auto& [key, mean] : means) {
    if (std::max(mean.first.count, mean.second.count) < 2) continue;
    const Result row{.speedup_over_peer = mean.first.value(), .speedup_over_baseline = mean.second.value()};
    std::string line = lead("geomean", key.first, key.second);
    for (const Column& column : columns_) line += fmt::format("  {:>{}}", column.cell(row), column.width);
    text += without_trailing_blanks(line);
  }
  return text.empty() ? text : "\n" + text;
}

std::string printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(safe, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, '?');
  return safe;
}

}  // namespace lowmm::bench
