// Writes a matrix in another layout or type, for dequantize(), pack() and the general route. The matrix's
// device is current.
#pragma once

#include <cstdint>

#include "core/groups.hpp"
#include "core/problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

// A launch's place among two that follow each other, and need not wait for each other.
enum class Pairing : uint8_t { none, first, second };

// The first `rows` rows of each matrix of a batch.
struct RewriteSource {
  core::Matrix matrix;
  int64_t batch = 1;
  int64_t rows = 0;
  core::GroupRule groups{};  // of rows. The matrix of one that is surely empty is left out
  Pairing pairing = Pairing::none;

  LOWMM_HD bool skips(int64_t index) const {
    if (groups.count == 0 || groups.kind == Groups::ids) return false;
    const auto group = static_cast<int>(index);
    return groups.value(group) <= (groups.kind == Groups::ends && group > 0 ? groups.value(group - 1) : 0);
  }
};

// For BF16 or a format with scales: writes a power of two for each row, as [batch, row], under which the
// largest value that the row may have lies in FP16's last binade but one.
void find_row_scales(const RewriteSource& from, float* scales, const planning::DeviceModel& device,
                     const Context& context);

// The codes as they are. Four-bit ones must be plain.
void copy_codes(const RewriteSource& from, const core::MutableArray& to, const planning::DeviceModel& device,
                const Context& context);

// As planning::Rewrite's, for BF16. K-major terms follow each other in a row, and MN-major ones alternate.
struct Terms {
  int count = 1;
  int low = 0;
};

// Each value as FP32, divided by any such scale, and narrowed once.
void write_values(const RewriteSource& from, const core::MutableArray& to, const float* row_scales,
                  const planning::DeviceModel& device, const Context& context, Terms terms = {});

// Plain 4-bit codes, with any scales and offsets of their blocks, as matrices of atoms that lie end to end.
void pack_atoms(const RewriteSource& from, void* to, const planning::DeviceModel& device,
                const Context& context);

}  // namespace lowmm::cuda
