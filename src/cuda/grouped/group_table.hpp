#pragma once

#include "core/group_table.hpp"
#include "lowmm/context.hpp"

namespace lowmm::cuda {

// Writes the table at the start of the workspace. One CTA serves any kind of groups.
core::GroupTable launch_group_table(const core::GroupRule& rule, int tile_rows, const Context& context);

// The same groups along an axis that is `factor` times as long. Their values go to `values`.
core::GroupRule launch_stretch(const core::GroupRule& rule, int factor, int32_t* values,
                               const Context& context);

}  // namespace lowmm::cuda
