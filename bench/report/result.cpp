#include "report/result.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace lowmm::bench {

std::string_view name(Op op) {
  constexpr std::array<std::string_view, 5> kNames{"gemm", "quantize", "conv", "moe", "layer"};
  return kNames.at(static_cast<size_t>(op));
}

std::string_view name(Status status) {
  constexpr std::array<std::string_view, 4> kNames{"ok", "unsupported", "out_of_memory", "wrong"};
  return kNames.at(static_cast<size_t>(status));
}

std::string Field::text() const {
  return std::visit([](const auto& held) { return fmt::format("{}", held); }, value);
}

Fields Result::size_fields() const {
  if (!sizes.empty()) return sizes;
  if (op == Op::quantize) return {{"M", shape.m}, {"K", shape.k}};
  return {{"B", shape.batch}, {"M", shape.m}, {"N", shape.n}, {"K", shape.k}};
}

std::optional<double> Result::tflops() const {
  if (!timing || work.flops == 0) return std::nullopt;
  return work.flops / timing->us * 1e-6;
}

std::optional<double> Result::gbps() const {
  if (!timing) return std::nullopt;
  return work.bytes / timing->us * 1e-3;
}

std::optional<double> Result::beyond_us() const {
  if (!timing || !foreign_us) return std::nullopt;
  return timing->us - *foreign_us;
}

std::optional<double> Result::percent_of_peak(const Peaks& peaks) const {
  if (!timing || peaks.gbps == 0 || (work.flops > 0 && work.peak_tflops == 0)) return std::nullopt;
  const double arithmetic = work.flops > 0 ? tflops().value_or(0) / work.peak_tflops : 0;
  return 100 * std::max(arithmetic, gbps().value_or(0) / peaks.gbps);
}

void compare_with_peers(std::span<Result> rows, bool baseline_is_peer) {
  for (const Result& peer : rows) {
    if (peer.role == Role::ours || !peer.timing) continue;
    const bool is_baseline = peer.role == Role::baseline;
    const double peer_us = peer.timing->us;
    for (Result& row : rows) {
      const std::optional<Timing>& timing = row.timing;
      if (!timing || &row == &peer) continue;
      const double speedup = peer_us / timing->us;
      if (is_baseline) row.speedup_over_baseline = speedup;
      if (row.kernel == peer.kernel || (is_baseline && baseline_is_peer)) row.speedup_over_peer = speedup;
    }
  }
}

}  // namespace lowmm::bench
