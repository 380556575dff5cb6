// Which tiles a CTA computes. Every role of the pipeline walks the same list on its own.
#pragma once

#include <cstdint>

#include "core/group_table.hpp"
#include "core/portability.hpp"
#include "cuda/small_divisor.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// Stages of K.
struct Steps {
  int first;
  int count;
};

// A CTA's place. Its rank in its cluster is (part * cluster_n + n) * cluster_m + m.
struct Seat {
  int cluster;
  int m;
  int n;
  int part;  // of K
  Steps steps;
};

struct alignas(16) Work {
  int batch;  // which weights, scales and output
  int token;  // the first of the tile
  int weight;
  int end;  // of the tokens, or of those of its group
};

// A group's entry in a table that ends with one more, whose first_tile counts all.
struct GroupRows {
  int first;
  int count;
  int first_tile;  // along M, of clusters
};
static_assert(sizeof(GroupRows) == planning::kGroupBytes);

// Clusters take tiles in turn. The order runs down a band of M, then along N and back again in the
// next band, so that the tiles in flight share their operands in L2.
struct Scheduler {
  SmallDivisor cluster_ctas, cluster_m, cluster_n, split;
  SmallDivisor batch_tiles, band_tiles, band, last_band, columns;
  int full_bands = 0;
  int tiles_n = 0;
  int tiles = 0;
  int clusters = 0;
  int tile_tokens = 0;
  int tile_weights = 0;
  int steps = 0;
  int tokens = 0;

  static Scheduler of(const planning::HopperLaunch& launch, int64_t batch, int64_t m, int64_t n,
                      int64_t k_bytes) {
    const planning::HopperKernel& tile = launch.config();
    const int64_t tiles_m = launch.tiles_along_m(m);
    const int64_t tiles_n = launch.tiles_along_n(n);
    const int64_t rest = tiles_m % launch.band;
    return {.cluster_ctas = SmallDivisor(launch.cluster_ctas()),
            .cluster_m = SmallDivisor(launch.cluster_m),
            .cluster_n = SmallDivisor(launch.cluster_n),
            .split = SmallDivisor(launch.split),
            .batch_tiles = SmallDivisor(tiles_m * tiles_n),
            .band_tiles = SmallDivisor(launch.band * tiles_n),
            .band = SmallDivisor(launch.band),
            .last_band = SmallDivisor(rest == 0 ? 1 : rest),
            .columns = SmallDivisor(tiles_n),
            .full_bands = static_cast<int>(tiles_m / launch.band),
            .tiles_n = static_cast<int>(tiles_n),
            .tiles = static_cast<int>(batch * tiles_m * tiles_n),
            .clusters = launch.clusters,
            .tile_tokens = tile.tokens(),
            .tile_weights = tile.weights(),
            .steps = static_cast<int>(ceil_div(k_bytes, planning::kStageBytes)),
            .tokens = static_cast<int>(m)};
  }

  // The CTAs that share loads, which have adjacent ranks.
  LOWMM_HD int sharers() const { return cluster_m.value() * cluster_n.value(); }
  LOWMM_HD int rank(int m, int n, int part) const {
    return (part * cluster_n.value() + n) * cluster_m.value() + m;
  }

  LOWMM_HD Seat seat(int cta) const {
    const int cluster = cluster_ctas.divide(cta);
    int n = cluster_m.divide(cta);
    const int part = cluster_n.divide(n);
    const int first = split.quotient(part * steps);
    return {cluster, cta, n, part, {first, split.quotient((part + 1) * steps) - first}};
  }

  LOWMM_HD Work work(const Seat& seat, int tile) const {
    const int batch = batch_tiles.divide(tile);
    const int band_index = band_tiles.divide(tile);
    const int along = band_index < full_bands ? band.divide(tile) : last_band.divide(tile);
    const int tile_m = band_index * band.value() + tile;
    const int tile_n = band_index % 2 == 0 ? along : tiles_n - 1 - along;

    return {batch, (tile_m * cluster_m.value() + seat.m) * tile_tokens,
            (tile_n * cluster_n.value() + seat.n) * tile_weights, tokens};
  }

  // The same order within each of the groups that divide M.
  LOWMM_HD Work work(const Seat& seat, int tile, const GroupRows* groups, int count) const {
    const int group =
        core::last_not_after(count, columns.quotient(tile), [&](int i) { return groups[i].first_tile; });
    const GroupRows rows = groups[group];
    tile -= rows.first_tile * tiles_n;
    const int band_start = band_tiles.divide(tile) * band.value();
    const int left = groups[group + 1].first_tile - rows.first_tile - band_start;
    const auto height = static_cast<uint32_t>(left < band.value() ? left : band.value());
    const auto tile_n = static_cast<int>(static_cast<uint32_t>(tile) / height);
    const int tile_m = band_start + tile - tile_n * static_cast<int>(height);
    return {group, rows.first + (tile_m * cluster_m.value() + seat.m) * tile_tokens,
            (tile_n * cluster_n.value() + seat.n) * tile_weights, rows.first + rows.count};
  }
};

}  // namespace lowmm::cuda::hopper
