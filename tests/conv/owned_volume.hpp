#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/tensor.hpp"

namespace lowmm::test {

// The layout of a 5-D tensor in its buffer, in elements.
struct VolumeLayout {
  bool channels_last = true;
  int offset = 0;      // from an aligned address
  int pad = 0;         // after each run of the fastest dimension: the channels, or the width
  int outer_pad = 0;   // after each entry of the first dimension
  bool exact = false;  // no guard bytes

  friend bool operator==(const VolumeLayout&, const VolumeLayout&) = default;
};

inline constexpr VolumeLayout kNdhwc{};
inline constexpr VolumeLayout kNcdhw{.channels_last = false};

std::string text(const char* name, const VolumeLayout& layout);

// A 5-D Tensor. A Pattern's row is an index of the first dimension, and its column counts the rest.
class OwnedVolume {
 public:
  OwnedVolume(Device device, DType type, const Dims& shape, const VolumeLayout& layout = {});

  const MutableView& view() const { return view_; }

  void fill(const Pattern& pattern) const;
  void poison() const { buffer_.fill(kPoison); }

  Bytes image() const { return buffer_.read(0, buffer_.size()); }
  void restore(const Bytes& image) const { buffer_.write(0, image); }

  // In the order of NCDHW.
  std::vector<float> values(const Bytes& image) const;
  std::vector<float> values() const { return values(image()); }

  bool only_elements_written(Bytes image) const;
  bool untouched() const { return all_poison(image()); }

 private:
  Dims strides_;
  std::vector<int64_t> indices_;  // of each element, in that order
  size_t start_;
  Buffer buffer_;
  MutableView view_;
};

}  // namespace lowmm::test
