// The tile scheduler: which tiles a CTA computes. Every warp role walks the same list on its own.
#pragma once

#include <cstdint>

#include "core/group_table.hpp"
#include "core/portability.hpp"
#include "cuda/small_divisor.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// A range of stages of K.
struct Steps {
  int first;
  int count;
};

// A CTA's coordinates. Its rank in its cluster is (part * cluster_n + n) * cluster_m + m.
struct CtaCoord {
  int cluster;
  int m;
  int n;
  int part;  // its split-K index
  Steps steps;
};

struct alignas(16) Work {
  int batch;  // which weights, scales and output
  int token;  // the first of the tile
  int weight;
  int end;  // past the last token, of the matrix or of the group
};

// A group's entry in a table that ends with one more, whose first_tile counts all.
struct GroupRows {
  int first;
  int count;
  int first_tile;  // counts clusters' tiles along M
};
static_assert(sizeof(GroupRows) == planning::kGroupBytes);

// Persistent clusters take tiles in turn. The raster order runs down a raster group of M, then along N, and
// back again in the next raster group, so that the tiles in flight share their operands in L2.
struct Scheduler {
  SmallDivisor cluster_ctas, cluster_m, cluster_n, split_k;
  SmallDivisor batch_tiles, raster_tiles, raster_group, last_raster_group, columns;
  int full_raster_groups = 0;
  int tiles_n = 0;
  int tiles = 0;
  int clusters = 0;
  int block_m = 0;
  int block_n = 0;
  int steps = 0;
  int tokens = 0;

  static Scheduler of(const planning::HopperLaunch& launch, int64_t batch, int64_t m, int64_t n,
                      int64_t k_bytes) {
    const planning::HopperKernel& tile = launch.config();
    const int64_t tiles_m = launch.tiles_along_m(m);
    const int64_t tiles_n = launch.tiles_along_n(n);
    const int64_t rest = tiles_m % launch.raster_group;
    return {.cluster_ctas = SmallDivisor(launch.cluster_ctas()),
            .cluster_m = SmallDivisor(launch.cluster_m),
            .cluster_n = SmallDivisor(launch.cluster_n),
            .split_k = SmallDivisor(launch.split_k),
            .batch_tiles = SmallDivisor(tiles_m * tiles_n),
            .raster_tiles = SmallDivisor(launch.raster_group * tiles_n),
            .raster_group = SmallDivisor(launch.raster_group),
            .last_raster_group = SmallDivisor(rest == 0 ? 1 : rest),
            .columns = SmallDivisor(tiles_n),
            .full_raster_groups = static_cast<int>(tiles_m / launch.raster_group),
            .tiles_n = static_cast<int>(tiles_n),
            .tiles = static_cast<int>(batch * tiles_m * tiles_n),
            .clusters = launch.clusters,
            .block_m = tile.block_m,
            .block_n = tile.block_n,
            .steps = static_cast<int>(ceil_div(k_bytes, planning::kStageBytes)),
            .tokens = static_cast<int>(m)};
  }

  // The CTAs that multicast to each other, which have adjacent ranks.
  LOWMM_HD int sharers() const { return cluster_m.value() * cluster_n.value(); }
  LOWMM_HD int rank(int m, int n, int part) const {
    return (part * cluster_n.value() + n) * cluster_m.value() + m;
  }

  LOWMM_HD CtaCoord coord(int cta) const {
    const int cluster = cluster_ctas.divide(cta);
    int n = cluster_m.divide(cta);
    const int part = cluster_n.divide(n);
    const int first = split_k.quotient(part * steps);
    return {cluster, cta, n, part, {first, split_k.quotient((part + 1) * steps) - first}};
  }

  LOWMM_HD Work work(const CtaCoord& cta, int tile) const {
    const int batch = batch_tiles.divide(tile);
    const int raster_index = raster_tiles.divide(tile);
    const int along =
        raster_index < full_raster_groups ? raster_group.divide(tile) : last_raster_group.divide(tile);
    const int tile_m = raster_index * raster_group.value() + tile;
    const int tile_n = raster_index % 2 == 0 ? along : tiles_n - 1 - along;

    return {batch, (tile_m * cluster_m.value() + cta.m) * block_m,
            (tile_n * cluster_n.value() + cta.n) * block_n, tokens};
  }

  // Grouped GEMM: the same raster order within each of the groups that divide M.
  LOWMM_HD Work work(const CtaCoord& cta, int tile, const GroupRows* groups, int count) const {
    const int group =
        core::last_not_after(count, columns.quotient(tile), [&](int i) { return groups[i].first_tile; });
    const GroupRows rows = groups[group];
    tile -= rows.first_tile * tiles_n;
    const int raster_start = raster_tiles.divide(tile) * raster_group.value();
    const int left = groups[group + 1].first_tile - rows.first_tile - raster_start;
    const auto height = static_cast<uint32_t>(left < raster_group.value() ? left : raster_group.value());
    const auto tile_n = static_cast<int>(static_cast<uint32_t>(tile) / height);
    const int tile_m = raster_start + tile - tile_n * static_cast<int>(height);
    return {group, rows.first + (tile_m * cluster_m.value() + cta.m) * block_m,
            (tile_n * cluster_n.value() + cta.n) * block_n, rows.first + rows.count};
  }
};

}  // namespace lowmm::cuda::hopper
