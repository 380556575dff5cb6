#pragma once

#include <cstddef>
#include <cstdint>

#include "core/portability.hpp"
#include "core/sizes.hpp"

namespace lowmm::planning {

inline constexpr size_t kWorkspaceAlignment = 256;              // back ends get a workspace aligned to this
inline constexpr size_t kMaxWorkspaceBytes = size_t{32} << 20;  // beside the copies of a conversion

// Hands out aligned pieces of a workspace. Its size stops at core::kTooLarge.
class WorkspaceLayout {
 public:
  // The offset of a new piece.
  int64_t take(int64_t bytes) {
    const int64_t offset = round_up(bytes_, kWorkspaceAlignment);
    if (bytes > 0) bytes_ = core::capped_sum(offset, bytes);
    return offset;
  }

  int64_t bytes() const { return bytes_; }

  friend bool operator==(const WorkspaceLayout&, const WorkspaceLayout&) = default;

 private:
  int64_t bytes_ = 0;
};

}  // namespace lowmm::planning
