// Which tiles a CTA computes. Every role of the pipeline walks the same list on its own.
#pragma once

#include <bit>
#include <cstdint>

#include "core/portability.hpp"
#include "plan/hopper_launch.hpp"

namespace lowmm::cuda::hopper {

// Division of a value below 2^31 by a multiplication.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value)
      : value_(static_cast<int>(value)),
        shift_(std::bit_width(static_cast<uint64_t>(value - 1))),
        magic_(static_cast<uint32_t>((((uint64_t{1} << shift_) - value) << 32) / value + 1)) {}

  LOWMM_HD int value() const { return value_; }
  LOWMM_HD int quotient(int dividend) const {
    const auto n = static_cast<uint32_t>(dividend);
    return static_cast<int>((static_cast<uint32_t>(uint64_t{n} * magic_ >> 32) + n) >> shift_);
  }
  // Returns the quotient, and leaves the remainder.
  LOWMM_HD int divide(int& dividend) const {
    const int result = quotient(dividend);
    dividend -= result * value_;
    return result;
  }

 private:
  int value_ = 1;
  uint32_t shift_ = 0;
  uint32_t magic_ = 1;
};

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
};

// Clusters take tiles in turn. The order runs down a band of M, then along N and back again in the
// next band, so that the tiles in flight share their operands in L2.
struct Scheduler {
  Divisor cluster_ctas, cluster_m, cluster_n, split;
  Divisor batch_tiles, band_tiles, band, last_band;
  int full_bands = 0;
  int tiles_n = 0;
  int tiles = 0;
  int clusters = 0;
  int tile_tokens = 0;
  int tile_weights = 0;
  int steps = 0;

  static Scheduler of(const planning::HopperLaunch& launch, int64_t batch, int64_t m, int64_t n,
                      int64_t k_bytes) {
    const planning::HopperKernel& tile = launch.config();
    const int64_t tiles_m = launch.tiles_along_m(m);
    const int64_t tiles_n = launch.tiles_along_n(n);
    const int64_t rest = tiles_m % launch.band;
    return {.cluster_ctas = Divisor(launch.cluster_ctas()),
            .cluster_m = Divisor(launch.cluster_m),
            .cluster_n = Divisor(launch.cluster_n),
            .split = Divisor(launch.split),
            .batch_tiles = Divisor(tiles_m * tiles_n),
            .band_tiles = Divisor(launch.band * tiles_n),
            .band = Divisor(launch.band),
            .last_band = Divisor(rest == 0 ? 1 : rest),
            .full_bands = static_cast<int>(tiles_m / launch.band),
            .tiles_n = static_cast<int>(tiles_n),
            .tiles = static_cast<int>(batch * tiles_m * tiles_n),
            .clusters = launch.clusters,
            .tile_tokens = tile.tokens(),
            .tile_weights = tile.weights(),
            .steps = static_cast<int>(ceil_div(k_bytes, planning::kStageBytes))};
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
            (tile_n * cluster_n.value() + seat.n) * tile_weights};
  }

  template <class Visit>
  LOWMM_HD void for_each(const Seat& seat, Visit visit) const {
    for (int tile = seat.cluster; tile < tiles; tile += clusters) visit(work(seat, tile));
  }
};

}  // namespace lowmm::cuda::hopper
