// The GEMMs that the general route's launches hand on: chunks with rewritten operands, and parts of K.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "core/grouped_problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"
#include "plan/route_launches.hpp"

namespace lowmm::launch {

// `shape` indexes the launch's `launches`.
using GemmVisitor = std::function<void(const core::GemmProblem& gemm, int shape)>;

// Launches each chunk's rewrites into the context's workspace, and then visits its GEMM.
void rewrite_chunks(const core::GemmProblem& whole, const core::GroupRule& groups,
                    const planning::RewriteLaunch& launch, const planning::DeviceModel& device,
                    const Context& context, const GemmVisitor& visit);

// The groups that the chunks' GEMMs have. It may launch a kernel that writes their values.
core::GroupRule rewritten_groups(const core::GroupedProblem& whole, const planning::RewriteLaunch& launch,
                                 const Context& context);

// The GEMMs write dense FP32 `partials`, as [part][m][n].
void for_each_part(const core::GemmProblem& whole, const planning::PartsLaunch& launch, std::byte* partials,
                   const GemmVisitor& visit);

}  // namespace lowmm::launch
