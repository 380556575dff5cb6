// Non-owning views of strided tensors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>

namespace lowmm {

// e2m1 and i4 lie two to a byte, the even index in the low half. e8m0 serves only as a scale, and i32 and
// i64 only as sizes and indices.
enum class DType : uint8_t { none, f32, f16, bf16, e4m3, e5m2, e2m1, e8m0, i4, i8, i32, i64 };

std::string_view name(DType type);

constexpr int bit_width(DType type) {
  if (type == DType::none) return 0;
  if (type == DType::i64) return 64;
  if (type == DType::f32 || type == DType::i32) return 32;
  if (type == DType::e2m1 || type == DType::i4) return 4;
  return type == DType::f16 || type == DType::bf16 ? 16 : 8;
}

struct Device {
  enum Kind : uint8_t { cpu, cuda };
  Kind kind = cpu;
  int index = 0;

  friend bool operator==(const Device&, const Device&) = default;
};

// Up to five extents or strides, stored inline.
class Dims {
 public:
  static constexpr size_t kMaxRank = 5;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values);  // throws past kMaxRank

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t operator[](size_t axis) const { return values_[axis]; }
  int64_t& operator[](size_t axis) { return values_[axis]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }

  friend bool operator==(const Dims&, const Dims&) = default;

 private:
  std::array<int64_t, kMaxRank> values_{};
  size_t size_ = 0;
};

// Strides count elements, and 0 broadcasts; with none given the view is dense and row-major.
// A 4-bit row is contiguous and starts on a byte: the last stride is 1, and the others are even.
// A view whose type is `none` stands for an argument that is left out.
template <class Void>
struct BasicView {
  Void* data = nullptr;
  DType type = DType::none;
  Dims shape{};
  Dims strides{};
  Device device{};

  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer converts to a pointer to const
  template <class Const,
            class = std::enable_if_t<std::is_same_v<Const, const void> && !std::is_const_v<Void>>>
  operator BasicView<Const>() const {
    return {data, type, shape, strides, device};
  }
};
using View = BasicView<const void>;
using MutableView = BasicView<void>;

// The bytes of a dense tensor, with 4-bit rows padded to whole bytes. Throws if the count overflows.
size_t dense_bytes(DType type, const Dims& shape);

}  // namespace lowmm
