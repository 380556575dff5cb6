// As Work, for groups of rows whose tiles a table on the device counts.
#pragma once

#include <cstdint>

#include "core/group_table.hpp"
#include "core/grouped_problem.hpp"
#include "cuda/portable/work.hpp"

namespace lowmm::cuda::portable {

class RowGroups {
 public:
  RowGroups() = default;
  RowGroups(const core::GroupedProblem& problem, const core::GroupTable& table,
            const planning::PortableTile& tile)
      : rule_(problem.groups),
        table_(table),
        n_(problem.gemm.n),
        k_(problem.gemm.k),
        block_m_(tile.block_m),
        block_n_(tile.block_n),
        across_(ceil_div(n_, tile.block_n)) {}

  LOWMM_HD bool present() const { return table_.entries != nullptr; }
  LOWMM_HD bool redirects() const { return rule_.redirects(); }
  LOWMM_HD const core::GroupRule& rule() const { return rule_; }

  LOWMM_HD int64_t count() const { return table_.tiles() * across_.value(); }

  // The groups follow each other, and each has the raster order of Work::item().
  LOWMM_HD WorkItem item(int64_t index) const {
    const auto [line, in_line] = across_.divide(index);
    const int group = table_.group_of(line);
    const core::GroupEntry entry = table_.entries[group];
    const auto own_line = static_cast<int>(line - entry.first_tile);
    const int raster_group = own_line / kRasterGroup * kRasterGroup;
    const auto height = static_cast<uint32_t>(
        cut(kRasterGroup, table_.entries[group + 1].first_tile - entry.first_tile - raster_group));
    const auto in_raster_group = static_cast<uint32_t>((own_line - raster_group) * across_.value() + in_line);
    const int row = (raster_group + static_cast<int>(in_raster_group % height)) * block_m_;
    const int64_t weight = int64_t{in_raster_group / height} * block_n_;
    return {.batch = group,
            .out_batch = group,
            .token = entry.span.first + row,
            .weight = weight,
            .tokens = cut(block_m_, entry.span.count - row),
            .weights = cut(block_n_, n_ - weight),
            .k_begin = 0,
            .k_end = k_};
  }

 private:
  static constexpr int kRasterGroup = 8;

  core::GroupRule rule_;
  core::GroupTable table_;
  int64_t n_ = 0;
  int64_t k_ = 0;
  int block_m_ = 0;
  int block_n_ = 0;
  Divisor across_;
};

}  // namespace lowmm::cuda::portable
