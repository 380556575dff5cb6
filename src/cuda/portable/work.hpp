// Cuts a GEMM into work items: one tile of the output, over one split-K range.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "cuda/divisor.hpp"
#include "cuda/extent.hpp"
#include "plan/portable_launch.hpp"

namespace lowmm::cuda::portable {

struct WorkItem {
  int64_t batch;
  int64_t out_batch;  // part x batches + batch, which numbers the split-K partials
  int64_t token;
  int64_t weight;
  int tokens;  // these two are cut at the output's edges
  int weights;
  int64_t k_begin;
  int64_t k_end;
};

class Work {
 public:
  Work(int64_t batch, int64_t m, int64_t n, int64_t k, const planning::PortableTile& tile, int split_k)
      : batch_(batch),
        m_(m),
        n_(n),
        k_(k),
        block_m_(tile.block_m),
        block_n_(tile.block_n),
        items_(split_k, batch, ceil_div(m, tile.block_m) * ceil_div(n, tile.block_n)),
        parts_(split_k),
        raster_tiles_(kRasterGroup * ceil_div(n, tile.block_n)),
        full_raster_groups_(ceil_div(m, tile.block_m) / kRasterGroup),
        last_raster_group_(ceil_div(m, tile.block_m) % kRasterGroup) {}

  LOWMM_HD int64_t count() const { return items_.count(); }

  // The raster order runs down groups of a few tiles of M, so that tiles in flight share both operands in L2.
  LOWMM_HD WorkItem item(int64_t index) const {
    const auto [part, batch, tile] = items_.position(index);
    const auto [raster_group, in_raster_group] = raster_tiles_.divide(tile);
    const auto [across, down] =
        raster_group < full_raster_groups_
            ? Divisor::Result{in_raster_group / kRasterGroup, in_raster_group % kRasterGroup}
            : last_raster_group_.divide(in_raster_group);
    const int64_t token = (raster_group * kRasterGroup + down) * block_m_;
    const int64_t weight = across * block_n_;
    return {.batch = batch,
            .out_batch = part * batch_ + batch,
            .token = token,
            .weight = weight,
            .tokens = cut(block_m_, m_ - token),
            .weights = cut(block_n_, n_ - weight),
            .k_begin = start_of(part),
            .k_end = start_of(part + 1)};
  }

 private:
  static constexpr int kRasterGroup = 8;

  LOWMM_HD int64_t start_of(int64_t part) const {
    const int64_t blocks = ceil_div(k_, planning::kPortableBlockK);
    const int64_t start = parts_.divide(blocks * part).quotient * planning::kPortableBlockK;
    return start < k_ ? start : k_;
  }

  int64_t batch_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int block_m_;
  int block_n_;
  Extent items_;
  Divisor parts_;
  Divisor raster_tiles_;
  int64_t full_raster_groups_;
  Divisor last_raster_group_;
};

}  // namespace lowmm::cuda::portable
