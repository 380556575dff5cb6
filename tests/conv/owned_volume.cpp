#include "conv/owned_volume.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/codec.hpp"
#include "core/element.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

size_t guard_bytes(Device device, const VolumeLayout& layout) {
  return layout.exact || (quick() && device == kGpu) ? 0 : 1024;
}

Dims strides_for(const Dims& shape, const VolumeLayout& layout) {
  const auto fastest_first = layout.channels_last ? std::array{1, 4, 3, 2} : std::array{4, 3, 2, 1};
  Dims strides = shape;
  int64_t step = 1;
  for (const int axis : fastest_first) {
    strides[axis] = step;
    step *= shape[axis] + (axis == fastest_first[0] ? layout.pad : 0);
  }
  strides[0] = step + layout.outer_pad;
  return strides;
}

std::vector<int64_t> indices_for(const Dims& shape, const Dims& strides) {
  std::vector<int64_t> indices{0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t first : indices) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(first + i * strides[axis]);
    }
    indices = std::move(longer);
  }
  return indices;
}

}  // namespace

std::string text(const char* name, const VolumeLayout& layout) {
  return fmt::format(" {}{{{} offset={} pad={} outer_pad={}{}}}", name,
                     layout.channels_last ? "ndhwc" : "ncdhw", layout.offset, layout.pad, layout.outer_pad,
                     layout.exact ? " exact" : "");
}

OwnedVolume::OwnedVolume(Device device, DType type, const Dims& shape, const VolumeLayout& layout)
    : strides_(strides_for(shape, layout)),
      indices_(indices_for(shape, strides_)),
      start_(guard_bytes(device, layout) + core::bytes_of(type, layout.offset)),
      buffer_(device,
              start_ + core::bytes_of(type, indices_.empty() ? 0 : indices_.back() + 1) +
                  guard_bytes(device, layout),
              guard_bytes(device, layout) == 0),
      view_{buffer_.data() + start_, type, shape, layout == kNcdhw ? Dims{} : strides_, device} {}

void OwnedVolume::fill(const Pattern& pattern) const {
  Bytes image(buffer_.size(), kPoison);
  const int64_t columns = std::ssize(indices_) / std::max<int64_t>(view_.shape[0], 1);
  for (int64_t i = 0; i < std::ssize(indices_); ++i)
    core::store(image.data() + start_, view_.type, indices_[i], pattern(i / columns, i % columns));
  restore(image);
}

std::vector<float> OwnedVolume::values(const Bytes& image) const {
  std::vector<float> result;
  result.reserve(indices_.size());
  for (const int64_t index : indices_) result.push_back(core::load(image.data() + start_, view_.type, index));
  return result;
}

bool OwnedVolume::only_elements_written(Bytes image) const {
  const int size = core::element_bytes(view_.type);
  for (const int64_t index : indices_) std::fill_n(&image[start_ + index * size], size, kPoison);
  return all_poison(image);
}

}  // namespace lowmm::test
