// The layout string that goes with an operand's tensors.
#pragma once

#include <lowmm/lowmm.hpp>
#include <string>

namespace lowmm::bindings {

// What an operand's tensors do not tell. The string, which lowmm/_formats.py writes, is one of
//   FORMAT
//   FORMAT odd                           four-bit rows that end in the middle of their last byte
//   FORMAT packed ACTIVATIONS DEVICE SCALE_TYPE OFFSET_TYPE SIZE...
struct Layout {
  Format format;
  bool odd = false;
  bool packed = false;
  Format activations;
  FilterPackOptions filter;  // ACTIVATIONS is "fp4" for a filter that is packed for it
  Operand unpacked;          // the shapes and types before packing, with null pointers

  static const Layout& parse(const std::string& spelling);
  size_t packed_size() const;
};

// A 5-D tensor is a convolution's input or filter, for which the library has separate calls.
inline bool is_volume(const View& view) { return view.shape.size() == Dims::kMaxRank; }

}  // namespace lowmm::bindings
