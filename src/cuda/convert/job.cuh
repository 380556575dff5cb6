// How a conversion's rows are dealt out: a warp takes a row, or a piece of one.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/convert/row_reader.cuh"
#include "cuda/small_divisor.hpp"

namespace lowmm::cuda::conversion {

inline constexpr int kPieceThreads = 128;  // in a CTA that takes pieces
inline constexpr int kFewVectors = 1;      // vectors that a lane has in flight
inline constexpr int kManyVectors = 4;

// One operand's part of a launch. Its converted rows are numbered through the batch.
struct Job {
  Rows from;
  std::byte* to;
  float* scales;
  int64_t row_bytes;
  SmallDivisor rows;
  SmallDivisor row_pieces;
  int pieces;
  uint32_t piece_columns;
};

struct Jobs {
  Job a;
  Job w;
};

struct Piece {
  int batch;
  int row;
  int number;  // of the converted row
  int index;   // in its row

  __device__ Piece(const Job& job, int piece) : index(piece) {
    row = number = job.row_pieces.divide(index);
    batch = job.rows.divide(row);
  }
};

// Visits this warp's pieces of the job, and leaves `piece` ready for the next job.
template <int kThreads, class Visit>
__device__ __forceinline__ void for_each_piece(const Job& job, int& piece, Visit visit) {
#pragma unroll 1
  for (; piece < job.pieces; piece += static_cast<int>(gridDim.x) * (kThreads / 32)) visit(Piece(job, piece));
  piece -= job.pieces;
}

template <int kThreads>
__device__ __forceinline__ int first_piece() {
  return static_cast<int>(blockIdx.x * (kThreads / 32) + threadIdx.x / 32);
}

}  // namespace lowmm::cuda::conversion
