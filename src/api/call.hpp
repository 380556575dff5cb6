// Checks of a call as a whole: its device, its context, and the memory that it reads and writes.
#pragma once

#include <cstddef>
#include <initializer_list>

#include "api/argument.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::api {

using Arguments = std::initializer_list<const Argument*>;

// Every argument that is given lies on the first one's device.
void require_one_device(Arguments arguments);

// No pointer is null, and what the call writes, the workspace included, overlaps nothing else.
void check_memory(Arguments inputs, Arguments outputs, const Context& context);

void require_available(const Argument& argument);

// The device of `argument` under the context's caps. Throws if it is not available.
planning::DeviceModel device_model(const Argument& argument, const Context& context);

// What a caller must provide so that `aligned_bytes` fit, wherever the workspace starts.
size_t with_alignment_slack(size_t aligned_bytes);

// The context for a back end. Throws if the workspace is too small, and names `sizer` as the remedy.
Context with_aligned_workspace(const Context& context, size_t aligned_bytes, std::string_view sizer);

}  // namespace lowmm::api
