// From a grouped call's values on the device to each group's span, for host and device alike. Whatever the
// values are, the spans lie inside the axis, and no row of the result belongs to two groups.
#pragma once

#include <cstdint>

#include "core/portability.hpp"
#include "lowmm/grouped.hpp"

namespace lowmm::core {

inline constexpr int64_t kMaxGroups = 1 << 20;
inline constexpr int64_t kMaxGroupedExtent = INT32_MAX;

// INT32 or INT64 values. The data is null where they are left out.
struct Indices {
  const void* data = nullptr;
  int64_t stride = 0;
  bool wide = false;

  LOWMM_HD bool present() const { return data != nullptr; }
  LOWMM_HD int64_t operator[](int64_t index) const {
    return wide ? static_cast<const int64_t*>(data)[index * stride]
                : static_cast<const int32_t*>(data)[index * stride];
  }
};

// A group's part of the axis. Its rows have the same numbers in A and in the output: where groups have
// matrices of their own, the batch strides lead to them.
struct GroupSpan {
  int first = 0;
  int count = 0;
  bool mixed = false;  // of ids: some of these rows are skipped or another group's, as destination() tells

  friend bool operator==(const GroupSpan&, const GroupSpan&) = default;
};

struct GroupRule {
  Groups::Kind kind = Groups::sizes;
  Groups::Axis axis = Groups::m;
  bool constant = false;  // the values may be read before the previous kernel has ended
  int count = 0;          // of groups
  int extent = 0;         // of the axis
  Indices values{};
  Indices scatter{};
  int64_t out_rows = 0;  // under a scatter; otherwise 0

  // Every kind but ids is a prefix scan. With `before` the join of the earlier groups' values, or 0 for none,
  // a group's span is span(before, value(group)). join() is associative, so a warp can scan with it.
  LOWMM_HD uint32_t value(int group) const {
    const int64_t raw = values[group];
    return static_cast<uint32_t>(raw < 0 ? 0 : raw < extent ? raw : extent);
  }
  LOWMM_HD uint32_t join(uint32_t before, uint32_t value) const {
    if (kind == Groups::ends) return before < value ? value : before;
    const auto limit = static_cast<uint32_t>(extent);
    return before + value < limit ? before + value : limit;
  }
  LOWMM_HD GroupSpan span(uint32_t before, uint32_t value) const {
    if (kind == Groups::masked) return {0, static_cast<int>(value)};
    return {static_cast<int>(before), static_cast<int>(join(before, value) - before)};
  }

  // Ids need a pass over the rows: a group spans from its first row to its last. -1 for a skipped row.
  LOWMM_HD int id(int64_t row) const {
    const int64_t raw = row < 0 || row >= extent ? -1 : values[row];
    return raw < 0 || raw >= count ? -1 : static_cast<int>(raw);
  }

  // Whether a GPU stores rows one by one, each at its destination().
  LOWMM_HD bool redirects() const { return kind == Groups::ids || scatter.present(); }

  // The row of the output that a row of a group's span goes to, or -1 for none.
  LOWMM_HD int64_t destination(int group, int64_t row) const {
    if (kind == Groups::ids && values[row] != group) return -1;
    if (!scatter.present()) return row;
    const int64_t target = scatter[row];
    return target < 0 || target >= out_rows ? -1 : target;
  }
};

}  // namespace lowmm::core
