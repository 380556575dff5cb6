#pragma once

#include "core/group_table.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

// The table that launch_group_table() writes.
inline core::GroupTable group_table(const core::GroupRule& rule, const Context& context) {
  return {reinterpret_cast<const core::GroupEntry*>(context.workspace.data()), rule.count};
}

// One CTA, for any kind of groups. It lets the next kernel start at once.
void launch_group_table(const core::GroupRule& rule, int tile_rows, const Context& context);

}  // namespace lowmm::cuda
