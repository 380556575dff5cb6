// Checks of one view. No check allocates or builds text unless it fails, since they run on every call.
#pragma once

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/problem.hpp"
#include "lowmm/error.hpp"
#include "lowmm/view.hpp"

namespace lowmm::api {

// An argument's name, such as "w" and ".scales".
struct Name {
  std::string_view base;
  std::string_view field{};

  std::string text() const { return std::string(base).append(field); }
};

template <class... Args>
[[noreturn, gnu::cold]] void fail(Error::Code code, const Name& name, fmt::format_string<Args...> rule,
                                  Args&&... args) {
  throw Error(code, name.text(), fmt::vformat(rule, fmt::make_format_args(args...)));
}

// A validated view, as [batch, row, column]. An omitted one has no bytes.
struct Argument {
  Name name;
  const void* data = nullptr;
  DType type = DType::none;
  Device device{};
  std::array<int64_t, 3> extents{1, 1, 1};
  std::array<int64_t, 3> strides{};  // 0 for a dimension of size 1
  int64_t bytes = 0;                 // from the first element to the end of the last

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(data); }
  int64_t batch() const { return extents[0]; }
  int64_t rows() const { return extents[1]; }
  int64_t columns() const { return extents[2]; }

  // With two dimensions exchanged.
  Argument swapped(size_t first, size_t second) const {
    Argument result = *this;
    std::swap(result.extents[first], result.extents[second]);
    std::swap(result.strides[first], result.strides[second]);
    return result;
  }

  // Void is `void` only for an argument that came from a mutable view.
  template <class Void = const void>
  core::BasicArray<Void> array() const {
    return {const_cast<Void*>(data), type, strides[0], strides[1], strides[2]};
  }

  // As array(), where the columns are K.
  template <class Void = const void>
  core::BasicArray<Void> array_along_k() const {
    core::BasicArray<Void> result = array<Void>();
    if (columns() <= 1) result.column_stride = 1;
    return result;
  }
};

// Checks sizes, strides and alignment, given a valid type and rank <= 3. Leading dimensions may be missing.
Argument check_view(const View& view, const Name& name);

Argument raw_bytes(const void* data, size_t bytes, Device device, const Name& name);

void require_strides(const View& view, const Name& name);     // none negative, and one for each dimension
void require_float_type(const View& view, const Name& name);  // FP32, BF16 or FP16
void require_fp32(const View& view, const Name& name);
void require_matrix_rank(const View& view, const Name& name);
void require_same_shape(const View& view, const Name& name, const View& other, const Name& other_name);

bool is_one_value(const View& view);
Argument check_one_value(const View& view, const Name& name);

// Whether an optional argument is there. Data with no type is a mistake, not an omission.
bool is_given(const View& view, const Name& name);

// An FP32, BF16 or FP16 matrix, or a batch of them.
Argument check_float_matrix(const View& view, const Name& name);

}  // namespace lowmm::api
