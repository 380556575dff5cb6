#include "report/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>

#include "cases/words.hpp"
#include "report/means.hpp"
#include "report/noise.hpp"

namespace lowmm::bench {
namespace {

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

std::string method_text(const TimingOptions& timing) {
  constexpr std::array kClocks{"wall clock", "CUDA graphs", "plain launches", "kernel time from CUPTI"};
  std::string text = fmt::format("{} cache, {}", timing.warm_cache ? "warm" : "cold",
                                 kClocks.at(static_cast<size_t>(timing.clock)));
  if (timing.sustained_seconds > 0) text += fmt::format(", sustained for {} s", timing.sustained_seconds);
  return text;
}

std::string detail_text(const Result& row, const std::string& name) {
  if (name == "fast_accum") return row.fast_accum ? "yes" : "no";
  if (name == "beyond_us") return figure(row.beyond_us());
  const auto field = std::ranges::find(row.details, name, &Field::name);
  if (field == row.details.end()) return "";
  const double* number = std::get_if<double>(&field->value);
  return number != nullptr ? figure(*number) : field->text();
}

}  // namespace

Table::Table(const Environment& environment, size_t shape_width, size_t kernel_width,
             const std::vector<DetailColumn>& details, const Cell& short_plan)
    : environment_(environment),
      shape_width_(std::max<size_t>(shape_width, 7)),
      kernel_width_(std::max<size_t>(kernel_width, 6)),
      plan_(short_plan ? short_plan : Cell(&Result::plan)) {
  const bool gemm = environment.op != Op::quantize;
  const bool on_gpu = environment.device.device.kind == Device::cuda;
  const Peaks peaks = environment.device.peaks;
  const auto add = [this](bool wanted, Column column) {
    column.width = std::max(column.width, column.title.size());
    if (wanted) columns_.push_back(std::move(column));
  };
  add(true, {"time us", 9, [](const Result& row) { return row.timing ? figure(row.timing->us) : ""; }});
  for (const DetailColumn& column : details) {
    add(true, {column.title, std::max<size_t>(column.title.size(), 7),
               [name = column.detail](const Result& row) { return detail_text(row, name); }});
  }
  add(gemm, {"TFLOPS", 6, [](const Result& row) { return figure(row.tflops()); }});
  add(true, {"GB/s", 6, [](const Result& row) { return figure(row.gbps()); }});
  add(peaks.gbps > 0 && (!gemm || peaks.tflops_16bit > 0),
      {"peak", 4, [peaks](const Result& row) { return shown(row.percent_of_peak(peaks), "{:.0f}%"); }});
  std::string baseline_title = on_gpu ? "vs BF16" : "vs FP32";
  if (!environment.baseline.empty()) baseline_title = "vs " + environment.baseline;
  std::string peer_title = on_gpu ? "vs peer" : baseline_title;
  if (!gemm) peer_title = "vs copy";
  add(!gemm || !environment.peer.empty(),
      {peer_title, 7, [](const Result& row) { return shown(row.speedup_over_peer, "{:.2f}x"); }});
  add(gemm && on_gpu && !environment.peer.empty(),
      {baseline_title, 7, [](const Result& row) { return shown(row.speedup_over_baseline, "{:.2f}x"); }});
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
  const bool on_gpu = device.device.kind == Device::cuda;
  std::string text = fmt::format("{} ({} {}{}): {}", device.name, device.processors, on_gpu ? "SM" : "thread",
                                 device.processors == 1 ? "" : "s", method_text(environment_.timing));
  if (!environment_.peer.empty()) {
    text += fmt::format(", beside {} {}", environment_.peer, environment_.peer_version);
  }
  if (hidden_) return text + "\n";
  text += "\n\n" + lead("shape", "kernel", "provider");
  for (const Column& column : columns_) text += fmt::format("  {:>{}}", column.title, column.width);
  return text + "  plan\n";
}

std::string Table::rows(std::span<const Result> of_one_shape) const {
  if (of_one_shape.empty() || hidden_) return "";
  std::string text = "\n";
  const std::string& title = of_one_shape[0].tensor;
  const bool is_count = title.find_first_not_of("0123456789") == std::string::npos;
  if (!is_count && title != of_one_shape[0].label) text += printable(title) + "\n";
  for (const Result& row : of_one_shape) {
    std::string line = lead(row.shape_label(), row.kernel, row.provider);
    if (row.status == Status::ok) {
      for (const Column& column : columns_) line += fmt::format("  {:>{}}", column.cell(row), column.width);
      line += "  " + plan_(row);
    } else {
      line += fmt::format("  {}: {}", row.status == Status::wrong ? "WRONG" : name(row.status), row.reason);
      if (!row.plan.empty()) line += fmt::format(" [{}]", row.plan);
    }
    text += without_trailing_blanks(printable(line));
  }
  return text;
}

std::string Table::summary(std::span<const Result> results) const {
  if (hidden_) return "";
  const std::vector<double> spreads = spreads_of(results);
  if (const double noise = run_noise(spreads); too_noisy(noise, noise)) {
    return fmt::format(
        "\nThe run is too noisy to rank kernels or plans, so it has no mean speed-ups: in a quarter of its "
        "rows, p90 "
        "is at least {:.2f} times p10. Repeat it on a quiet machine.\n",
        1 + noise);
  }
  const auto noisy = std::ranges::count_if(spreads, [](double one) { return too_noisy(one, one); });
  if (noisy == 0) return geometric_means(results);
  return geometric_means(results) +
         fmt::format("\nToo noisy to rank: {} of {} rows, whose p90 is up to {:.2f} times their p10.\n",
                     noisy, spreads.size(), 1 + std::ranges::max(spreads));
}

std::string Table::geometric_means(std::span<const Result> results) const {
  using Key = std::tuple<std::string, std::string, bool, std::string>;
  std::map<Key, std::pair<GeometricMean, GeometricMean>> means;
  for (const Result& row : results) {
    if (row.role != Role::ours || row.forced_plan) continue;
    auto& [peer, baseline] =
        means[{row.kernel, row.provider, row.fast_accum, detail_text(row, "group_layout")}];
    peer.add(row.speedup_over_peer);
    baseline.add(row.speedup_over_baseline);
  }
  std::string text;
  for (const auto& [key, mean] : means) {
    if (std::max(mean.first.count, mean.second.count) < 2) continue;
    const auto& [kernel, provider, fast_accum, layout] = key;
    const Result row{.fast_accum = fast_accum,
                     .speedup_over_peer = mean.first.value(),
                     .speedup_over_baseline = mean.second.value(),
                     .details = {{"group_layout", layout}}};
    std::string line = lead("geomean", kernel, provider);
    for (const Column& column : columns_) line += fmt::format("  {:>{}}", column.cell(row), column.width);
    text += without_trailing_blanks(line);
  }
  return text.empty() ? "" : "\n" + text;
}

std::string figure(std::optional<double> value) {
  if (!value) return "";
  const auto decimals = std::ranges::count_if(std::array{0.1, 1.0, 100.0, 1000.0},
                                              [&](double limit) { return *value < limit; });
  return fmt::format("{:.{}f}", *value, decimals);
}

}  // namespace lowmm::bench
