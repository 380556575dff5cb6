#include "plan/schedule.hpp"

#include <fmt/core.h>

#include <array>
#include <string_view>
#include <utility>

#include "plan/portable_thin.hpp"
#include "plan/portable_typed.hpp"

namespace lowmm::planning {
namespace {

// Of each GEMM, only the first kernel is described. Those after it are a fallback, or serve a short chunk.
class Describer {
 public:
  std::string text() const { return text_ + route_; }

  void operator()(const CpuLaunch& launch) {
    constexpr std::array kNames{"blocked", "dot", "reference"};
    gemm(launch.dot_rows ? fmt::format("blocked dot_rows={}", *launch.dot_rows) : kNames.at(launch.kind));
  }
  void operator()(const NaiveLaunch& /*launch*/) { gemm("naive"); }
  void operator()(const PortableLaunch& launch) {
    gemm(portable(tile_of(launch)) + (launch.group_ctas > 0 ? "" : fmt::format(" split={}", launch.split_k)) +
         (is_typed(launch) ? " loop=typed" : ""));
  }
  void operator()(const PortableListLaunch& /*launch*/) {
    gemm(portable(kPortableTiles[PortableListLaunch::kTile]));
  }

  void operator()(const ThinLaunch& launch) {
    gemm(portable(kThinTile) +
         fmt::format(" split={} loop=thin swap_ab={:d}", launch.split_k, launch.swap_ab));
  }

  void operator()(const HopperLaunch& launch) {
    const HopperKernel& kernel = launch.config();
    const bool streaming = kernel.scheduling == HopperKernel::streaming;
    gemm(
        fmt::format("{}{} tile={}x{} cluster={}x{} split={} stages={} ctas={} raster_group={} tma_store={:d} "
                    "pdl_early={:d}{}"
                    " convert={}{}",
                    kernel.source == HopperKernel::halo                       ? "halo "
                    : kernel.source == HopperKernel::windows && text_.empty() ? "implicit "
                                                                              : "",
                    streaming ? "streaming" : "tiled", kernel.block_m, kernel.block_n, launch.cluster_m,
                    launch.cluster_n, launch.split_k, launch.stages, launch.clusters * launch.cluster_ctas(),
                    launch.raster_group, launch.tma_store, launch.pdl_early,
                    streaming ? fmt::format(" k_slices={}", kernel.k_slices) : "", conversion_,
                    launch.num_groups > 0 ? fmt::format(" gathers={:d} activates={:d}", launch.gathers,
                                                        kernel.ending != HopperKernel::plain)
                                          : ""));
  }

  void operator()(const SkinnyLaunch& launch) {
    gemm(fmt::format("skinny tile={}x{} k_slices={} panel={} ctas={}", SkinnyLaunch::kMostTokens,
                     launch.pass_tiles * SkinnyLaunch::kTileRows, launch.k_slices,
                     launch.panel_blocks * SkinnyLaunch::kBlockDepth, launch.ctas));
  }

  void operator()(const ExpertLaunch& launch) {
    gemm(fmt::format("skinny rows={} ring={} panel={} ctas={} combines={:d}", launch.rows, launch.ring_depth,
                     launch.panel_blocks * SkinnyLaunch::kBlockDepth, launch.ctas, launch.combined));
  }

  void operator()(const ConvertLaunch& launch) {
    switch (launch.kind) {
      case ConvertLaunch::upcast: conversion_ = launch.w.present() ? "upcast" : "upcast_a"; break;
      case ConvertLaunch::mx_to_rowwise:
        conversion_ = !launch.a.present() ? "rowwise_w" : launch.w.present() ? "rowwise" : "rowwise_a";
        break;
      case ConvertLaunch::recode: conversion_ = "recode"; break;
      case ConvertLaunch::split_bf16x3: conversion_ = "bf16x3"; break;
      case ConvertLaunch::dequantize: conversion_ = "upcast"; break;
    }
  }

  void operator()(const Fp4Launch& launch) { gemm(fmt::format("fp4 warpgroups={}", launch.warpgroups)); }
  void operator()(const PointwiseLaunch& /*launch*/) { text_ += "pointwise "; }
  void operator()(const Im2colLaunch& launch) {
    text_ += fmt::format("im2col order={} chunk={} planes={:d} ",
                         launch.order == core::FilterOrder::taps ? "taps" : "channels", launch.chunk,
                         launch.planes);
  }
  void operator()(const MoeLaunch& launch) {
    if (launch.step != MoeLaunch::down || launch.part > 0) return;
    text_ += " | ";
    conversion_ = "none";
    described_ = false;
  }

  void operator()(const LinearLaunch& launch) {
    const auto word = [](bool separate) { return separate ? "separate" : "fused"; };
    route_ = fmt::format(" prologue={} epilogue={}", word(launch.route.separate_prologue),
                         word(launch.route.separate_epilogue));
  }

  void operator()(const RewriteLaunch& launch) {
    if (described_) return;
    constexpr std::array kNames{"keep", "copy", "pack", "bf16", "fp16", "fp32", "fp16_rows"};
    conversion_ = launch.w.kind > Rewrite::pack   ? "dequantize"
                  : launch.a.kind > Rewrite::pack ? "dequantize_a"
                                                  : "copy";
    steps_ += fmt::format(" a={} w={} chunk={}x{}x{}", kNames.at(launch.a.kind), kNames.at(launch.w.kind),
                          launch.batch, launch.m, launch.n);
    if (launch.a.terms > 1) steps_ += fmt::format(" terms={}", launch.a.terms);
    if (launch.transposes_out) steps_ += " out=copy";
  }
  void operator()(const PartsLaunch& launch) { steps_ += fmt::format(" parts={}", launch.parts); }
  void operator()(const SortLaunch& /*launch*/) { steps_ += " sorts=1"; }
  void operator()(const MembersLaunch& /*launch*/) { gemm("members"); }
  void operator()(const ReduceLaunch& /*launch*/) {}
  void operator()(const GroupTableLaunch& /*launch*/) {}
  void operator()(const CopyLaunch& /*launch*/) {}

 private:
  static std::string portable(const PortableTile& tile) {
    return fmt::format("portable tile={}x{}", tile.block_m, tile.block_n);
  }

  void gemm(const std::string& words) {
    if (!std::exchange(described_, true)) text_ += words + steps_;
    steps_.clear();
  }

  std::string text_;
  std::string steps_;  // of the general route, ahead of the GEMM
  std::string route_;
  std::string_view conversion_ = "none";
  bool described_ = false;
};

}  // namespace

std::string describe(const Schedule& schedule) {
  Describer describer;
  for (const Launch& launch : schedule.launches) std::visit(describer, launch.kind);
  return describer.text();
}

}  // namespace lowmm::planning
