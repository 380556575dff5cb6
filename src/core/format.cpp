#include "lowmm/format.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/format_table.hpp"
#include "core/portability.hpp"
#include "core/sizes.hpp"
#include "lowmm/error.hpp"

namespace lowmm {
namespace {

constexpr auto kFormats = std::to_array<NamedFormat>({
    {"bf16", {DType::bf16}, "bfloat16"},
    {"fp16", {DType::f16}, "IEEE half precision"},
    {"fp8_tensor", {DType::e4m3, 0, 0, true}, "E4M3, one scale for the matrix"},
    {"fp8_row", {DType::e4m3, 1, 0, true}, "E4M3, a scale for each row"},
    {"fp8_group", {DType::e4m3, 1, 128, true}, "E4M3, a scale for each 128 elements of a row"},
    {"fp8_block", {DType::e4m3, 128, 128, true}, "E4M3, a scale for each 128x128 block"},
    {"e5m2_tensor", {DType::e5m2, 0, 0, true}, "E5M2, one scale for the matrix"},
    {"e5m2_row", {DType::e5m2, 1, 0, true}, "E5M2, a scale for each row"},
    {"fp32", {DType::f32}, "IEEE single precision"},
    {"int8_tensor", {DType::i8, 0, 0, true}, "INT8, one scale for the matrix"},
    {"int8_row", {DType::i8, 1, 0, true}, "INT8, a scale for each row"},
    {"int8_g32", {DType::i8, 1, 32, true}, "INT8, a scale for each 32 elements of a row"},
    {"int8_g64", {DType::i8, 1, 64, true}, "INT8, a scale for each 64 elements of a row"},
    {"int8_g128", {DType::i8, 1, 128, true}, "INT8, a scale for each 128 elements of a row"},
    {"int4_g32", {DType::i4, 1, 32, true}, "INT4, a scale for each 32 elements of a row"},
    {"int4_g64", {DType::i4, 1, 64, true}, "INT4, a scale for each 64 elements of a row"},
    {"int4_g128", {DType::i4, 1, 128, true}, "INT4, a scale for each 128 elements of a row"},
    {"int4_row", {DType::i4, 1, 0, true}, "INT4, a scale for each row"},
    {"int4z_g32",
     {DType::i4, 1, 32, true, DType::none, true},
     "INT4, a scale and an offset for each 32 elements of a row"},
    {"int4z_g64",
     {DType::i4, 1, 64, true, DType::none, true},
     "INT4, a scale and an offset for each 64 elements of a row"},
    {"int4z_g128",
     {DType::i4, 1, 128, true, DType::none, true},
     "INT4, a scale and an offset for each 128 elements of a row"},
    {"int4z_row", {DType::i4, 1, 0, true, DType::none, true}, "INT4, a scale and an offset for each row"},
    {"mxfp8", {DType::e4m3, 1, 32, true, DType::e8m0}, "E4M3, a power of two for each 32 elements of a row"},
    {"mxfp4", {DType::e2m1, 1, 32, true, DType::e8m0}, "E2M1, a power of two for each 32 elements of a row"},
    {"nvfp4",
     {DType::e2m1, 1, 16, true, DType::e4m3, false, true},
     "E2M1, an E4M3 scale for each 16 elements of a row, and one for the matrix"},
});

std::string known_names() {
  std::string names;
  for (const NamedFormat& row : kFormats) names.append(names.empty() ? "" : ", ").append(row.name);
  return names;
}

}  // namespace

std::span<const NamedFormat> formats() { return kFormats; }

Format Format::parse(std::string_view name) { return core::parse_format(name, "format"); }

std::string_view Format::name() const {
  const NamedFormat* row = core::find_format(*this);
  if (row == nullptr) core::throw_unknown_format(*this, "format");
  return row->name;
}

Dims Format::scale_shape(const Dims& shape) const {
  if (!scaled) return {};
  if (shape.size() != 2 && shape.size() != 3) {
    throw Error(Error::value, "shape",
                fmt::format("is {}, but must be [rows, K] or [B, rows, K]", core::text(shape)));
  }
  Dims blocks = shape;
  const size_t k_axis = shape.size() - 1;
  blocks[k_axis - 1] = block_count(shape[k_axis - 1], block_rows);
  blocks[k_axis] = block_count(shape[k_axis], block_k);
  return blocks;
}

namespace core {

const NamedFormat* find_format(const Format& format) {
  const auto* row = std::ranges::find(kFormats, format, &NamedFormat::format);
  return row == kFormats.end() ? nullptr : row;
}

Format parse_format(std::string_view name, std::string_view argument) {
  const auto* row = std::ranges::find(kFormats, name, &NamedFormat::name);
  if (row == kFormats.end()) {
    throw Error(Error::value, std::string(argument),
                fmt::format("\"{}\" is not a format; the formats are {}", name, known_names()));
  }
  return row->format;
}

void throw_unknown_format(const Format& format, const std::string& argument) {
  std::string scales = format.scaled
                           ? fmt::format("a scale for each {}x{} block", format.block_rows, format.block_k)
                           : "no scales";
  if (format.narrow_scale != DType::none) scales.append(" in ").append(name(format.narrow_scale));
  if (format.offset) scales.append(", with offsets");
  if (format.global) scales.append(", with a global scale");
  throw Error(Error::type, argument,
              fmt::format("no format has {} elements and {}; the formats are {}", name(format.element),
                          scales, known_names()));
}

}  // namespace core
}  // namespace lowmm
