#include "support/tensor.hpp"

#include <fmt/core.h>

#include <cstring>

#include "core/codec.hpp"
#include "core/problem.hpp"
#include "support/random.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr size_t kGuardBytes = 1024;

int64_t dim_from_end(const Dims& shape, size_t dim) {
  return dim < shape.size() ? shape[shape.size() - 1 - dim] : 1;
}

Dims strides_for(DType type, int64_t rows, int64_t columns, const Layout& layout) {
  if (core::is_4bit(type)) {
    const int64_t pitch = 2 * round_up(core::bytes_of(type, columns) + layout.pad, layout.multiple);
    return {(rows + (layout.pad > 0 ? 1 : 0)) * pitch, layout.same_rows ? 0 : pitch, 1};
  }
  if (layout.transposed) std::swap(rows, columns);
  const int64_t pitch = round_up(columns * layout.step + layout.pad, layout.multiple);
  Dims strides{(rows + (layout.pad > 0 ? 1 : 0)) * pitch, pitch, layout.step};
  if (layout.transposed) std::swap(strides[1], strides[2]);
  if (layout.same_rows) strides[1] = 0;
  return strides;
}

size_t span_bytes(DType type, const Dims& extents, const Dims& strides) {
  int64_t last = 0;
  for (size_t dim = 0; dim < extents.size(); ++dim) {
    if (extents[dim] == 0) return 0;
    last += (extents[dim] - 1) * strides[dim];
  }
  return core::bytes_of(type, last + 1);
}

// Guard bytes would hide a stray read from a sanitizer.
bool is_exact(Device device, const Layout& layout) { return layout.exact || (quick() && device == kGpu); }

}  // namespace

std::string text(const char* name, const Layout& layout) {
  if (layout == Layout{}) return {};
  return fmt::format(" {}{{offset={} pad={} multiple={} step={}{}{}{}}}", name, layout.offset, layout.pad,
                     layout.multiple, layout.step, layout.transposed ? " transposed" : "",
                     layout.same_rows ? " same_rows" : "", layout.exact ? " exact" : "");
}

Pattern constant(float value) {
  return [value](int64_t /*row*/, int64_t /*column*/) { return value; };
}

Pattern normal(uint64_t seed, float deviation) {
  return [random = Random(seed), deviation](int64_t /*row*/, int64_t /*column*/) mutable {
    return random.normal() * deviation;
  };
}

Tensor::Tensor(Device device, DType type, const Dims& shape, const Layout& layout)
    : batch_(dim_from_end(shape, 2)),
      rows_(dim_from_end(shape, 1)),
      columns_(dim_from_end(shape, 0)),
      strides_(strides_for(type, rows_, columns_, layout)),
      guard_(is_exact(device, layout) ? 0 : kGuardBytes),
      start_(guard_ + static_cast<size_t>(layout.offset) * core::element_bytes(type)),
      buffer_(device, start_ + span_bytes(type, {batch_, rows_, columns_}, strides_) + guard_, guard_ == 0),
      view_{buffer_.data() + start_, type, shape, {}, device} {
  if (layout != Layout{}) view_.strides = Dims(std::span(strides_.end() - shape.size(), shape.size()));
}

template <class Visit>
void Tensor::for_each_element(Visit visit) const {
  for (int64_t row = 0; row < rows(); ++row) {
    const int64_t first = row / rows_ * strides_[0] + row % rows_ * strides_[1];
    for (int64_t column = 0; column < columns_; ++column) visit(row, column, first + column * strides_[2]);
  }
}

std::span<std::byte> Tensor::span() const {
  return {buffer_.data() + start_, buffer_.size() - start_ - guard_};
}

void Tensor::fill(const Pattern& pattern) const {
  Bytes image(buffer_.size(), kPoison);
  for_each_element([&](int64_t row, int64_t column, int64_t index) {
    const float value = pattern(row, column);
    if (!core::is_4bit(view_.type)) {
      core::store(image.data() + start_, view_.type, index, value);
      return;
    }
    // The spare half of an odd row's last byte stays poison.
    const std::byte code{view_.type == DType::i4 ? core::encode_i4(value) : core::encode_e2m1(value)};
    std::byte& pair = image[start_ + index / 2];
    pair = index % 2 == 0 ? (pair & std::byte{0xF0}) | code : (pair & std::byte{0x0F}) | code << 4;
  });
  restore(image);
}

std::vector<float> Tensor::values(const Bytes& image) const {
  std::vector<float> result(rows() * columns_);
  for_each_element([&](int64_t row, int64_t column, int64_t index) {
    result[row * columns_ + column] = core::load(image.data() + start_, view_.type, index);
  });
  return result;
}

std::vector<uint32_t> Tensor::codes() const {
  const Bytes bytes = image();
  const int size = core::element_bytes(view_.type);
  std::vector<uint32_t> result(rows() * columns_);
  for_each_element([&](int64_t row, int64_t column, int64_t index) {
    if (core::is_4bit(view_.type)) {
      result[row * columns_ + column] = core::load_nibble(&bytes[start_], index);
    } else {
      std::memcpy(&result[row * columns_ + column], &bytes[start_ + index * size], size);
    }
  });
  return result;
}

bool Tensor::only_elements_written(Bytes image) const {
  const int size = core::element_bytes(view_.type);
  const size_t span_size = span().size();
  if (span_size == static_cast<size_t>(rows() * core::bytes_of(view_.type, columns_))) {
    std::fill_n(image.data() + start_, span_size, kPoison);
  } else {
    for_each_element([&](int64_t /*row*/, int64_t /*column*/, int64_t index) {
      std::fill_n(&image[start_ + index * core::element_bits(view_.type) / 8], size, kPoison);
    });
  }
  return all_poison(image);
}

bool Tensor::guards_intact() const {
  return all_poison(buffer_.read(0, start_)) && all_poison(buffer_.read(buffer_.size() - guard_, guard_));
}

Tensor raw_memory(Device device, size_t bytes, int offset) {
  return {device, DType::e4m3, {static_cast<int64_t>(bytes)}, {.offset = offset}};
}

}  // namespace lowmm::test
