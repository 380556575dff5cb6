// How a quantizer's threads share a matrix. A team of threads holds one tile in registers, each thread
// a few vectors of 8 consecutive elements. A tile is a whole block if that fits; otherwise a block is a
// run of consecutive tiles. Neighbouring threads take neighbouring vectors, and a thread's own lie at
// equal steps, along K or down the rows, so that it needs only one address and one bound.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/portability.hpp"
#include "cuda/extent.hpp"
#include "lowmm/format.hpp"

namespace lowmm::cuda::quantizer {

inline constexpr int kWarpThreads = 32;

// What one kernel's team can hold.
struct Capacity {
  int vectors_per_thread;
  int max_threads;
};

// One thread's vectors in one tile.
struct Portion {
  Position first;
  int columns;  // from `first` to the tile's edge
  int reach;    // the same in the direction of the steps; not positive if the thread has nothing
};

class Tiling {
 public:
  // A block of several tiles must span K, and be one row or all of them.
  Tiling(const Format& format, int64_t batch, int64_t rows, int64_t k, const Capacity& capacity)
      : rows_(rows), k_(k) {
    // Neither is 0, so that an empty block still gets a scale.
    const int64_t block_rows = std::max<int64_t>(format.block_rows == 0 ? rows : format.block_rows, 1);
    const int64_t block_vectors =
        std::max<int64_t>(ceil_div(format.block_k == 0 ? k : format.block_k, kVectorElements), 1);
    if (block_rows == 1 || block_vectors > capacity.max_threads) {
      step_along_k(block_vectors, capacity);
    } else {
      step_down_rows(block_rows, static_cast<int>(block_vectors), capacity);
    }
    const int64_t tiles_down = ceil_div(block_rows, tile_rows_);
    const int64_t tiles_across = ceil_div(block_vectors * kVectorElements, tile_columns_);
    tiles_per_block_ = tiles_down * tiles_across;
    tiles_ = Extent(batch, block_count(rows, format.block_rows) * tiles_down,
                    block_count(k, format.block_k) * tiles_across);
    row_reciprocal_ = ceil_div(1 << kReciprocalBits, row_threads_);
  }

  LOWMM_HD const Extent& tiles() const { return tiles_; }
  LOWMM_HD int64_t tiles_per_block() const { return tiles_per_block_; }

  // A power of two up to a warp, of which a CTA holds many; or whole warps, which are a CTA.
  LOWMM_HD int team_threads() const { return team_threads_; }

  // From one of a thread's vectors to the next. One of the two is 0.
  LOWMM_HD int row_step() const { return row_step_; }
  LOWMM_HD int column_step() const { return column_step_; }

  // `tile` is a position in tiles().
  LOWMM_HD Portion portion(const Position& tile, int member) const {
    const int row = member * row_reciprocal_ >> kReciprocalBits;
    const int column = (member - row * row_threads_) * kVectorElements;
    const int64_t top = tile.row * tile_rows_;
    const int64_t left = tile.column * tile_columns_;
    const int rows = cut(tile_rows_, rows_ - top) - row;
    const int columns = cut(tile_columns_, k_ - left) - column;
    const int reach_down = row < row_step_ && columns > 0 ? rows : 0;
    const int reach_across = rows > 0 ? columns : 0;
    return {{tile.batch, top + row, left + column}, columns, row_step_ == 0 ? reach_across : reach_down};
  }

  LOWMM_HD bool holds(const Portion& portion, int slot) const {
    return slot * (row_step_ + column_step_) < portion.reach;
  }

 private:
  static constexpr int kReciprocalBits = 20;  // exact for up to 1024 threads

  static int whole_team(int threads) {
    if (threads > kWarpThreads) return round_up(threads, kWarpThreads);
    return static_cast<int>(std::bit_ceil(static_cast<unsigned>(threads)));
  }

  void step_along_k(int64_t block_vectors, const Capacity& capacity) {
    const int64_t pieces = ceil_div(block_vectors, capacity.vectors_per_thread * capacity.max_threads);
    const auto vectors = static_cast<int>(ceil_div(block_vectors, pieces));
    tile_columns_ = vectors * kVectorElements;
    team_threads_ = whole_team(ceil_div(vectors, capacity.vectors_per_thread));
    row_threads_ = team_threads_;
    column_step_ = team_threads_ * kVectorElements;
  }

  void step_down_rows(int64_t block_rows, int block_vectors, const Capacity& capacity) {
    row_step_ = cut(capacity.max_threads / block_vectors, ceil_div(block_rows, capacity.vectors_per_thread));
    tile_rows_ = cut(row_step_ * capacity.vectors_per_thread, block_rows);
    tile_columns_ = block_vectors * kVectorElements;
    team_threads_ = whole_team(row_step_ * block_vectors);
    row_threads_ = block_vectors;
  }

  int64_t rows_;
  int64_t k_;
  Extent tiles_;
  int64_t tiles_per_block_ = 1;
  int tile_rows_ = 1;
  int tile_columns_ = 0;
  int row_step_ = 0;
  int column_step_ = 0;
  int team_threads_ = 1;
  int row_threads_ = 1;
  int row_reciprocal_ = 0;
};

}  // namespace lowmm::cuda::quantizer
