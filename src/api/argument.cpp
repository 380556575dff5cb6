#include "api/argument.hpp"

#include <algorithm>

#include "core/sizes.hpp"

namespace lowmm::api {

using core::text;

namespace {

void require_whole_byte_rows(const Argument& argument, const View& view) {
  const auto [batch_stride, row_stride, column_stride] = argument.strides;
  if (batch_stride % 2 == 0 && row_stride % 2 == 0 && (column_stride == 1 || argument.columns() == 1)) return;
  fail(Error::value, argument.name,
       "has the strides {}, but {} rows start on a byte and are contiguous, so the last stride must be 1 and "
       "the others even",
       text(view.strides), name(view.type));
}

}  // namespace

Argument check_view(const View& view, const Name& name) {
  if (const char* fault = core::shape_fault(view.type, view.shape)) {
    fail(Error::value, name, "has the shape {}, {}", text(view.shape), fault);
  }
  require_strides(view, name);

  Argument result{name, view.data, view.type, view.device};
  int64_t count = 1;
  int64_t reach = 1;
  for (size_t axis = view.shape.size(), dim = 2; axis-- > 0; --dim) {
    const int64_t extent = view.shape[axis];
    result.extents[dim] = extent;
    if (extent > 1) {
      result.strides[dim] = view.strides.empty() ? count : view.strides[axis];
      reach = core::capped_sum(reach, core::capped_product(extent - 1, result.strides[dim]));
    }
    count *= dim == 2 && core::is_4bit(view.type) ? round_up(extent, 2) : extent;
  }
  if (count == 0) {
    result.strides = {};
    return result;
  }

  if (core::is_4bit(view.type)) require_whole_byte_rows(result, view);
  const int element_bytes = core::element_bytes(view.type);
  if (core::capped_product(reach, element_bytes) == core::kTooLarge) {
    fail(Error::value, name, "has the shape {} and the strides {}, whose byte count overflows",
         text(view.shape), text(view.strides));
  }
  result.bytes = core::bytes_of(view.type, reach);
  if ((result.address() & (element_bytes - 1U)) != 0) {
    fail(Error::value, name, "is at {:#x}, but {} elements must be aligned to {} bytes", result.address(),
         lowmm::name(view.type), element_bytes);
  }
  return result;
}

Argument raw_bytes(const void* data, size_t bytes, Device device, const Name& name) {
  if (bytes >= core::kTooLarge) fail(Error::value, name, "has a byte count that overflows");
  const auto count = static_cast<int64_t>(bytes);
  return {name, data, DType::e4m3, device, {1, 1, count}, {0, 0, 1}, count};
}

void require_strides(const View& view, const Name& name) {
  if (std::ranges::any_of(view.strides, [](int64_t stride) { return stride < 0; })) {
    fail(Error::value, name, "has the strides {}, but no stride may be negative", text(view.strides));
  }
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    fail(Error::value, name, "has the strides {}, but its shape {} needs one for each dimension, or none",
         text(view.strides), text(view.shape));
  }
}

void require_float_type(const View& view, const Name& name) {
  if (view.type == DType::f32 || view.type == DType::bf16 || view.type == DType::f16) return;
  fail(Error::type, name, "has the type {}, but must be fp32, bf16 or fp16", lowmm::name(view.type));
}

void require_fp32(const View& view, const Name& name) {
  if (view.type != DType::f32)
    fail(Error::type, name, "has the type {}, but must be fp32", lowmm::name(view.type));
}

void require_matrix_rank(const View& view, const Name& name) {
  if (view.shape.size() == 2 || view.shape.size() == 3) return;
  fail(Error::value, name, "has the shape {}, but must have 2 dimensions, or 3 with a batch",
       text(view.shape));
}

void require_same_shape(const View& view, const Name& name, const View& other, const Name& other_name) {
  if (view.shape == other.shape) return;
  fail(Error::value, name, "has the shape {}, but must have that of {}, {}", text(view.shape),
       other_name.text(), text(other.shape));
}

bool is_one_value(const View& view) {
  return view.shape.size() <= 3 &&
         std::ranges::all_of(view.shape, [](int64_t extent) { return extent == 1; });
}

Argument check_one_value(const View& view, const Name& name) {
  if (!is_one_value(view))
    fail(Error::value, name, "has the shape {}, but must be one value", text(view.shape));
  return check_view(view, name);
}

bool is_given(const View& view, const Name& name) {
  if (view.type == DType::none && view.data != nullptr) fail(Error::type, name, "has data but no type");
  return view.type != DType::none;
}

Argument check_float_matrix(const View& view, const Name& name) {
  require_float_type(view, name);
  require_matrix_rank(view, name);
  return check_view(view, name);
}

}  // namespace lowmm::api
