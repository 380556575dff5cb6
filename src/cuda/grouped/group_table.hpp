#pragma once

#include "core/group_table.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

// Writes the table at the start of the workspace. One CTA serves any kind of groups.
core::GroupTable launch_group_table(const core::GroupRule& rule, int tile_rows, const Context& context);

}  // namespace lowmm::cuda
