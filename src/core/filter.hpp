// A convolution's filter as the weights of a GEMM. A row is an output channel. A tap is a position in the
// window, numbered with the width running fastest. K has one of two orders:
//   by taps      column = tap x tap_channels + channel, with zeros from `channels` to `tap_channels`
//   by channels  column = channel x taps + tap, the order in which FP4 blocks are defined
// A packed filter is that matrix in a KBlockLayout. On a CPU it is a dense plain one, and no tap is padded.
#pragma once

#include <cstdint>
#include <optional>

#include "core/volume.hpp"

namespace lowmm::core {

enum class FilterOrder : uint8_t { taps, channels };

inline constexpr Packing kTapPacking{16};
inline constexpr Packing kChannelPacking{17};

constexpr Packing packing_of(FilterOrder order) {
  return order == FilterOrder::taps ? kTapPacking : kChannelPacking;
}

// Pads to a multiple of 128 bytes, which the halo kernels need, if that adds at most a third over 16's
// padding. Or else to the larger of 64 and 32 that adds at most an eighth.
LOWMM_HD constexpr int64_t padded_tap_bytes(int64_t channel_bytes) {
  const int64_t least = round_up(channel_bytes, 16);
  if (3 * round_up(least, 128) <= 4 * least) return round_up(least, 128);
  for (int multiple = 64; multiple > 16; multiple /= 2) {
    if (8 * round_up(least, multiple) <= 9 * least) return round_up(least, multiple);
  }
  return least;
}

struct FilterLayout {
  FilterOrder order = FilterOrder::taps;
  DType type = DType::none;
  int64_t filters = 0;
  int channels = 0;
  int taps = 0;
  int tap_channels = 0;  // `channels` where nothing is padded

  LOWMM_HD static constexpr FilterLayout of(FilterOrder order, DType type, int64_t filters, int64_t channels,
                                            int64_t taps, bool padded = true) {
    const int bytes = element_bytes(type);
    const int64_t pitch =
        padded && order == FilterOrder::taps ? padded_tap_bytes(channels * bytes) / bytes : channels;
    return {
        order, type, filters, static_cast<int>(channels), static_cast<int>(taps), static_cast<int>(pitch)};
  }

  LOWMM_HD constexpr int k() const { return taps * tap_channels; }
  LOWMM_HD constexpr int tap_bytes() const { return tap_channels * element_bytes(type); }
  LOWMM_HD constexpr int column(int channel, int tap) const {
    return order == FilterOrder::taps ? tap * tap_channels + channel : channel * taps + tap;
  }

  LOWMM_HD KBlockLayout k_blocks() const { return KBlockLayout::of(filters, bytes_of(type, k())); }

  // The element offset from the start of the packed matrix.
  LOWMM_HD int64_t index(int64_t filter, int channel, int tap) const {
    const int shift = element_bytes(type) / 2;
    return k_blocks().offset(filter, int64_t{column(channel, tap)} << shift) >> shift;
  }
};

struct Filter {
  Volume elements;  // when packed, its strides do not apply
  Array scales;     // FP32 [1, filters or 1, 1]
  Format format;
  Packing packing = Packing::plain;
  bool constant = false;

  LOWMM_HD int taps() const { return static_cast<int>(product(elements.dims)); }

  LOWMM_HD FilterLayout layout(FilterOrder order, DType type, bool padded = true) const {
    return FilterLayout::of(order, type, elements.outer, elements.channels, taps(), padded);
  }

  LOWMM_HD FilterLayout packed_layout() const {
    return layout(packing == kTapPacking ? FilterOrder::taps : FilterOrder::channels, elements.type);
  }

  // The element offset from elements.data, in any layout. `at` is the position of `tap`.
  LOWMM_HD int64_t index(int64_t filter, int channel, int tap, const Dims3& at) const {
    if (packing == Packing::plain) return elements.index(filter, channel, at);
    return packed_layout().index(filter, channel, tap);
  }

  // Whether the filter already is a matrix in the type and the order of `wanted`.
  bool lies_as(const FilterLayout& wanted) const {
    if (elements.type != wanted.type) return false;
    if (packing != Packing::plain) return packing == packing_of(wanted.order);
    return wanted.k() == 0 || (elements.flat_stride(wanted.order == FilterOrder::taps) == 1 &&
                               wanted.tap_channels == wanted.channels);
  }

  // The filter as a matrix. Requires lies_as(wanted).
  Matrix as_matrix(const FilterLayout& wanted) const {
    const bool plain = packing == Packing::plain;
    return {{elements.data, elements.type, 0, plain ? elements.outer_stride : 0, 1},
            scales,
            format,
            elements.outer,
            wanted.k(),
            plain ? Packing::plain : kKBlockPacking,
            constant};
  }

  // The bytes of this filter's elements once they are reordered for a device.
  int64_t reordered_bytes(FilterOrder order, DType type, Device::Kind device) const {
    return device == Device::cpu ? bytes_of(type, elements.count())
                                 : layout(order, type).k_blocks().matrix_bytes();
  }

  // The filter that reordering leaves at `data`. It shares these scales.
  Filter reordered(void* data, FilterOrder order, DType type, Device::Kind device) const {
    const Volume& from = elements;
    const MutableVolume dense =
        order == FilterOrder::taps
            ? channels_last(data, type, from.outer, from.channels, from.dims, from.channels)
            : channels_first(data, type, from.outer, from.channels, from.dims);
    Filter result{dense.readable(), scales, format,
                  device == Device::cpu ? Packing::plain : packing_of(order)};
    result.format.element = type;
    return result;
  }
};

// A filter's elements from one layout and type to another. `to` is written, its padding with zeros.
struct FilterReorderProblem {
  Filter from;
  Filter to;
  Device device;

  MutableVolume written() const { return to.elements.writable(); }
};

}  // namespace lowmm::core
