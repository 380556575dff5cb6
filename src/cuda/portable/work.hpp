// Cuts a product into work items: one tile of the output, over one part of K.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "cuda/divisor.hpp"
#include "cuda/extent.hpp"
#include "plan/portable_launch.hpp"

namespace lowmm::cuda::portable {

struct WorkItem {
  int64_t batch;
  int64_t out_batch;  // part x batches + batch, which numbers the partial sums of a split
  int64_t token;
  int64_t weight;
  int tokens;  // these two are cut at the output's edges
  int weights;
  int64_t k_begin;
  int64_t k_end;
};

class Work {
 public:
  Work(int64_t batch, int64_t m, int64_t n, int64_t k, const planning::PortableTile& tile, int split)
      : batch_(batch),
        m_(m),
        n_(n),
        k_(k),
        tile_tokens_(tile.tokens),
        tile_weights_(tile.weights),
        items_(split, batch, ceil_div(m, tile.tokens) * ceil_div(n, tile.weights)),
        parts_(split),
        band_tiles_(kBandHeight * ceil_div(n, tile.weights)),
        full_bands_(ceil_div(m, tile.tokens) / kBandHeight),
        last_band_height_(ceil_div(m, tile.tokens) % kBandHeight) {}

  LOWMM_HD int64_t count() const { return items_.count(); }

  // Tiles run down bands of a few rows, so that those in flight share both operands in L2.
  LOWMM_HD WorkItem item(int64_t index) const {
    const auto [part, batch, tile] = items_.position(index);
    const auto [band, in_band] = band_tiles_.divide(tile);
    const auto [across, down] = band < full_bands_
                                    ? Divisor::Result{in_band / kBandHeight, in_band % kBandHeight}
                                    : last_band_height_.divide(in_band);
    const int64_t token = (band * kBandHeight + down) * tile_tokens_;
    const int64_t weight = across * tile_weights_;
    return {.batch = batch,
            .out_batch = part * batch_ + batch,
            .token = token,
            .weight = weight,
            .tokens = cut(tile_tokens_, m_ - token),
            .weights = cut(tile_weights_, n_ - weight),
            .k_begin = start_of(part),
            .k_end = start_of(part + 1)};
  }

 private:
  static constexpr int kBandHeight = 8;

  LOWMM_HD int64_t start_of(int64_t part) const {
    const int64_t blocks = ceil_div(k_, planning::kPortableBlockK);
    const int64_t start = parts_.divide(blocks * part).quotient * planning::kPortableBlockK;
    return start < k_ ? start : k_;
  }

  int64_t batch_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int tile_tokens_;
  int tile_weights_;
  Extent items_;
  Divisor parts_;
  Divisor band_tiles_;
  int64_t full_bands_;
  Divisor last_band_height_;
};

}  // namespace lowmm::cuda::portable
