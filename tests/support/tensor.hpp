#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "lowmm/view.hpp"
#include "support/buffer.hpp"

namespace lowmm::test {

// How a tensor lies in its buffer, in elements. The default is dense, row-major and aligned.
// Four-bit rows are always contiguous, and count the rest in bytes.
struct Layout {
  int offset = 0;    // from an aligned address
  int pad = 0;       // after each row; any pad also leaves a row between the matrices of a batch
  int multiple = 1;  // the row pitch is a multiple of this
  int step = 1;      // between columns
  bool transposed = false;
  bool same_rows = false;  // the row stride is 0
  bool exact = false;      // no guard bytes: the buffer ends with the last element

  friend bool operator==(const Layout&, const Layout&) = default;
};

inline constexpr Layout kAlignedRows{.multiple = 16};

// " name{pad=3 transposed}", or nothing for the default.
std::string text(const char* name, const Layout& layout);

// An element's value. The rows of a batch are numbered through.
using Pattern = std::function<float(int64_t row, int64_t column)>;

Pattern constant(float value);
Pattern normal(uint64_t seed, float deviation = 1);

// Up to three dimensions on either device. The gaps between its elements, and the guard bytes round them, are
// poison: a stray write shows there, and a stray read makes a NaN.
class Tensor {
 public:
  Tensor(Device device, DType type, const Dims& shape, const Layout& layout = {});

  const MutableView& view() const { return view_; }
  std::span<std::byte> span() const;  // from the first element to the last
  int64_t rows() const { return batch_ * rows_; }
  int64_t columns() const { return columns_; }

  void fill(const Pattern& pattern) const;
  void poison() const { buffer_.fill(kPoison); }

  // The whole buffer, copied to the host and back.
  Bytes image() const { return buffer_.read(0, buffer_.size()); }
  void restore(const Bytes& image) const { buffer_.write(0, image); }

  // The elements in row-major order.
  std::vector<float> values(const Bytes& image) const;
  std::vector<float> values() const { return values(image()); }
  std::vector<uint32_t> codes() const;

  bool only_elements_written(Bytes image) const;  // or the rest of their bytes
  bool guards_intact() const;                     // reads only the two ends
  bool untouched() const { return all_poison(image()); }

 private:
  template <class Visit>
  void for_each_element(Visit visit) const;

  int64_t batch_;
  int64_t rows_;
  int64_t columns_;
  Dims strides_;  // of all three dimensions
  size_t guard_;
  size_t start_;
  Buffer buffer_;
  MutableView view_;
};

// `bytes` of memory, `offset` past an aligned address.
Tensor raw_memory(Device device, size_t bytes, int offset = 0);

}  // namespace lowmm::test
