// The groups' spans, as a pre-pass leaves them for a kernel that does not scan the values itself.
#pragma once

#include <cstdint>

#include "core/groups.hpp"
#include "core/portability.hpp"

namespace lowmm::core {

// The last index below `count` with start_of() <= `position`. The starts rise from 0, and may repeat.
template <class StartOf>
LOWMM_HD int last_not_after(int count, int64_t position, const StartOf& start_of) {
  int low = 0;
  while (count > 1) {
    const int half = count / 2;
    if (start_of(low + half) <= position) low += half;
    count -= half;
  }
  return low;
}

struct GroupEntry {
  GroupSpan span;
  int64_t first_tile = 0;  // the tiles, along the axis, of all earlier groups
};

struct GroupTable {
  const GroupEntry* entries = nullptr;  // one for each group, and then one that only counts all the tiles
  int groups = 0;

  LOWMM_HD int64_t tiles() const { return entries[groups].first_tile; }

  // The group that owns `tile`, which is below tiles().
  LOWMM_HD int group_of(int64_t tile) const {
    return last_not_after(groups, tile, [this](int group) { return entries[group].first_tile; });
  }
};

}  // namespace lowmm::core
