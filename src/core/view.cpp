#include "lowmm/view.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/element.hpp"
#include "core/sizes.hpp"
#include "lowmm/error.hpp"

namespace lowmm {

std::string_view name(DType type) {
  switch (type) {
    case DType::none: return "none";
    case DType::f32: return "fp32";
    case DType::f16: return "fp16";
    case DType::bf16: return "bf16";
    case DType::e4m3: return "e4m3";
    case DType::e5m2: return "e5m2";
    case DType::e2m1: return "e2m1";
    case DType::e8m0: return "e8m0";
    case DType::i4: return "int4";
    case DType::i8: return "int8";
    case DType::i32: return "int32";
    case DType::i64: return "int64";
  }
  return "unknown";
}

Dims::Dims(std::span<const int64_t> values) : size_(values.size()) {
  if (size_ > kMaxRank) {
    throw Error(Error::value, "shape", fmt::format("has {} dimensions, but the most is {}", size_, kMaxRank));
  }
  std::ranges::copy(values, values_.begin());
}

size_t dense_bytes(DType type, const Dims& shape) {
  if (const char* fault = core::shape_fault(type, shape)) {
    throw Error(Error::value, "shape", fmt::format("is {}, {}", core::text(shape), fault));
  }
  if (type == DType::none) return 0;
  int64_t bytes = core::bytes_of(type, shape.empty() ? 1 : shape[shape.size() - 1]);
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) bytes *= shape[axis];
  return static_cast<size_t>(bytes);
}

namespace core {

const char* shape_fault(DType type, const Dims& shape) {
  int64_t bytes = std::max(bit_width(type) / 8, 1);
  for (const int64_t extent : shape) {
    if (extent < 0) return "but no size may be negative";
    bytes = capped_product(bytes, std::max<int64_t>(extent, 1));
  }
  return bytes == kTooLarge ? "whose byte count overflows" : nullptr;
}

std::string text(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims.begin(), dims.end(), ", ")); }

std::string text(Device device) {
  if (device == Device{}) return "cpu";
  return fmt::format("{}:{}", device.kind == Device::cpu ? "cpu" : "cuda", device.index);
}

}  // namespace core
}  // namespace lowmm
