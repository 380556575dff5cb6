// An operator's torch tensors as lowmm's views and operands.
#pragma once

#include <lowmm/lowmm.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "layout.hpp"
#include "memory.hpp"
#include "text.hpp"

namespace lowmm::bindings {

// An operand's tensors: its data, then the scales, offsets and global scale that its format has. A packed
// operand is one tensor of bytes.
using Parts = std::vector<Tensor>;

// The library needs elements aligned to their size, and packed weights to 16 bytes, but a tensor that is
// mapped from a file may lie at any address. Such a tensor is replaced by an aligned copy with the same
// strides, which lives as long as this object.
class Arguments {
 public:
  View input(const Tensor& tensor, std::string_view name);
  View input(const OptionalTensor& tensor, std::string_view name);
  MutableView output(const Tensor& tensor, std::string_view name);

  // A contiguous tensor [..., K] as one matrix, or a matrix with any strides.
  View input_rows(const Tensor& tensor, std::string_view name);
  View input_rows(const OptionalTensor& tensor, std::string_view name);
  MutableView output_rows(const Tensor& tensor, std::string_view name);

  Operand input(std::span<const Tensor> parts, const std::string& layout, std::string_view name);
  MutableOperand output(std::span<const Tensor> parts, const std::string& layout, std::string_view name);

  // Writes the copies of outputs to the caller's tensors, once the operator has succeeded.
  void copy_back() const;

 private:
  enum class Access : uint8_t { read, write };

  struct AlignedCopy {
    Tensor storage;
    MutableView original;
    Access access;
  };

  MutableView aligned(MutableView view, size_t alignment, Access access, std::string_view name);
  MutableView aligned(const MutableView& view, Access access, std::string_view name);
  MutableOperand plain_operand(std::span<const Tensor> parts, const Layout& layout, Access access,
                               std::string_view name);
  Operand packed_operand(std::span<const Tensor> parts, const Layout& layout, std::string_view name);

  std::vector<AlignedCopy> copies_;
};

}  // namespace lowmm::bindings
