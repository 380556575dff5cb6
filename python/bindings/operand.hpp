// torch tensors as lowmm's views and operands.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <lowmm/lowmm.hpp>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace lowmm::bindings {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

// An operand's tensors: its data, then the scales, offsets and global scale that its format has. A packed
// operand is one tensor of bytes.
using Parts = std::vector<Tensor>;

// torch's headers hide fmt's behind a copy that the stable ABI may not include.
template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream stream;
  (stream << ... << pieces);
  return stream.str();
}

// What the parts do not tell. Its text, which lowmm/_formats.py writes, is one of
//   FORMAT
//   FORMAT odd                           four-bit rows that end in the middle of their last byte
//   FORMAT packed ACTIVATIONS DEVICE SCALE_TYPE OFFSET_TYPE SIDE...
struct Layout {
  Format format;
  bool odd = false;
  bool packed = false;
  Format activations;
  FilterPackOptions filter;  // ACTIVATIONS is "fp4" for a filter that is packed for it
  Operand unpacked;          // with no data

  static const Layout& parse(const std::string& spelling);
  size_t packed_size() const;
};

// Five sides are a convolution's input or filter, for which the library has calls of their own.
inline bool is_volume(const View& view) { return view.shape.size() == Dims::kMaxRank; }

Device device_of(const Tensor& tensor, std::string_view name);
std::span<std::byte> bytes_of(const Tensor& tensor, std::string_view name);

// A tensor of bytes is taken to hold `in_bytes`, if that is a type of at most 8 bits.
MutableView view_of(const Tensor& tensor, std::string_view name, DType in_bytes = DType::none);
View view_of(const OptionalTensor& tensor, std::string_view name);

// A contiguous tensor [..., K] as one matrix.
MutableView rows_of(const Tensor& tensor, std::string_view name);

MutableOperand plain_operand_of(const Parts& parts, const std::string& layout, std::string_view name);
Operand operand_of(const Parts& parts, const std::string& layout, std::string_view name);

}  // namespace lowmm::bindings
