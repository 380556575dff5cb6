// The layout string that goes with an operand's tensors.
#pragma once

#include <lowmm/lowmm.hpp>
#include <optional>
#include <span>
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

  // The packed operand that lies in `bytes`. The library checks a layout and places its parts at the first
  // call. Later calls only move the parts, so nothing depends on one tensor's address or values.
  Operand packed_in(std::span<const std::byte> bytes, Device device) const;

  struct Placed {
    Operand operand;
    std::span<const std::byte> bytes;  // never read, since they may have been freed
  };
  mutable std::optional<Placed> placed{};  // each thread has its own layouts
};

// A 5-D tensor is a convolution's input or filter, for which the library has separate calls.
inline bool is_volume(const View& view) { return view.shape.size() == Dims::kMaxRank; }

}  // namespace lowmm::bindings
