// The launches of the general route. Most run GEMMs of their own, whose launches follow it in the schedule.
#pragma once

#include <array>
#include <cstdint>

namespace lowmm::planning {

// How an operand goes to the workspace.
struct Rewrite {
  enum Kind : uint8_t {
    keep,
    copy,  // the same codes in aligned rows
    pack,  // 4-bit codes and their block scales in atoms
    bf16,  // the values, but for scales that the epilogue can apply
    fp16,
    fp32,
    fp16_rows  // the values under a power of two for each row, which keeps them within FP16's range
  } kind = keep;
  bool transposed = false;  // the result is MN-major
  bool shared = false;      // one matrix serves the batch
  // A split operand is a high and a low BF16 part, and K grows by this factor to hold the products of parts.
  uint8_t terms = 1;
  uint8_t low_term = 0;  // the one that has this operand's low part, or 0 if the high part is exact

  friend bool operator==(const Rewrite&, const Rewrite&) = default;
};

// Rewrites a chunk of the operands, runs its GEMM, and goes on to the next chunk. A chunk is either whole
// matrices, or `m` tokens by `n` weights of one. A grouped GEMM's chunk has every group.
struct RewriteLaunch {
  Rewrite a;
  Rewrite w;
  bool transposes_out = false;  // the GEMM writes rows to the workspace, for an output that is M-major
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  // The launches of each shape's GEMM. Bit 0 of the index: the batch or M is cut short. Bit 1: N is.
  std::array<int, 4> launches{};

  friend bool operator==(const RewriteLaunch&, const RewriteLaunch&) = default;
};

// Split-K for any kernel: computes ranges of K as a batch, into FP32 partials, and then adds those.
struct PartsLaunch {
  int parts = 1;                  // with the short last one, if there is one
  int64_t k = 0;                  // of the others
  std::array<int, 2> launches{};  // of the batch, and of the short part

  friend bool operator==(const PartsLaunch&, const PartsLaunch&) = default;
};

// Groups by ids, with two GEMMs of which the device gives one all the rows: the first computes adjacent ids
// where they lie, and the second a sorted copy of any others.
struct SortLaunch {
  std::array<int, 2> launches{};

  friend bool operator==(const SortLaunch&, const SortLaunch&) = default;
};

// The portable back end's thin kernel, which reads one operand in any format and layout, and the few rows of
// the other as aligned BF16, FP16 or FP32.
struct ThinLaunch {
  bool swap_ab = false;  // W has the few rows
  bool exact = false;    // three TF32 products in place of one; the few rows are then FP32
  int split_k = 1;
  int ctas = 0;

  friend bool operator==(const ThinLaunch&, const ThinLaunch&) = default;
};

// Runs a list's large members as GEMMs with plans of their own. The launches after it get the others.
struct MembersLaunch {
  friend bool operator==(const MembersLaunch&, const MembersLaunch&) = default;
};

}  // namespace lowmm::planning
