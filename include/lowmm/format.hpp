// Number formats, as data. docs/formats.md defines each.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "lowmm/view.hpp"

namespace lowmm {

// value = element x the scale of its block (x the global scale) (+ the offset of its block). A block
// dimension of 0 spans the whole axis.
struct Format {
  DType element = DType::none;
  int64_t block_rows = 0;
  int64_t block_k = 0;
  bool scaled = false;
  DType narrow_scale = DType::none;  // e8m0 or e4m3; `none` where the scales are FP32, BF16 or FP16
  bool offset = false;
  bool global = false;

  static Format parse(std::string_view name);  // throws, listing the known names
  std::string_view name() const;               // throws for a combination that is not in formats()

  // [row blocks, K blocks] for [rows, K], with the batch dimension first if there is one. Empty if unscaled.
  Dims scale_shape(const Dims& shape) const;

  // The usual type of the scales, and of any offsets, for values of the type `source`. Only INT4 has a
  // choice, among FP32, BF16 and FP16, and follows the source. `none` if unscaled.
  constexpr DType scale_type(DType source = DType::f32) const {
    if (!scaled || narrow_scale != DType::none) return narrow_scale;
    return element == DType::i4 ? source : DType::f32;
  }

  friend bool operator==(const Format&, const Format&) = default;
};

// What a GEMM may do to FP32 operands: keep their accuracy, or round them to TF32's 10 fraction bits.
enum class Math : uint8_t { full, tf32 };

struct NamedFormat {
  std::string_view name;
  Format format;
  std::string_view summary;
};

std::span<const NamedFormat> formats();

}  // namespace lowmm
