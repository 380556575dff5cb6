#include "api/overlap.hpp"

#include <algorithm>
#include <utility>

namespace lowmm::api {
namespace {

// A 4-bit view owns the whole bytes of its rows, so it counts as a view of those.
Argument in_whole_bytes(Argument view) {
  if (!core::is_4bit(view.type)) return view;
  view.extents[2] = core::bytes_of(view.type, view.extents[2]);
  view.strides = {view.strides[0] / 2, view.strides[1] / 2, view.strides[2]};
  view.type = DType::i8;
  return view;
}

// Modulo `period`, every byte of the view lies less than this far past its first.
uint64_t width_modulo(const Argument& view, uint64_t period) {
  const uint64_t element_bytes = core::element_bytes(view.type);
  uint64_t width = element_bytes;
  for (size_t dim = 0; dim < view.extents.size(); ++dim) {
    width += view.strides[dim] * element_bytes % period * (view.extents[dim] - 1);
  }
  return width;
}

// Whether one of x's strides is a period within which x and y keep to separate ranges.
bool interleaved(const Argument& x, const Argument& y) {
  return std::ranges::any_of(x.strides, [&](uint64_t stride) {
    const uint64_t period = stride * core::element_bytes(x.type);
    if (period == 0) return false;
    const uint64_t y_start = (y.address() % period + period - x.address() % period) % period;
    return width_modulo(x, period) <= y_start && y_start + width_modulo(y, period) <= period;
  });
}

}  // namespace

bool may_overlap(const Argument& x, const Argument& y) {
  if (x.bytes == 0 || y.bytes == 0) return false;
  const bool apart = x.address() < y.address() ? y.address() - x.address() >= static_cast<uint64_t>(x.bytes)
                                               : x.address() - y.address() >= static_cast<uint64_t>(y.bytes);
  if (apart) return false;
  const Argument x_bytes = in_whole_bytes(x);
  const Argument y_bytes = in_whole_bytes(y);
  return !interleaved(x_bytes, y_bytes) && !interleaved(y_bytes, x_bytes);
}

bool may_overlap_itself(const Argument& view) {
  if (view.bytes == 0) return false;
  std::array<std::pair<int64_t, int64_t>, 3> dims;
  for (size_t dim = 0; dim < dims.size(); ++dim) dims[dim] = {view.strides[dim], view.extents[dim]};
  std::ranges::sort(dims);
  int64_t reach = 1;
  for (const auto& [stride, extent] : dims) {
    if (extent > 1 && stride < reach) return true;
    reach += stride * (extent - 1);
  }
  return false;
}

}  // namespace lowmm::api
