// The CUDA back end, with no CUDA header. In a build without CUDA, why_unavailable() says so and the
// rest throws. Each call runs on its problem's device and leaves the thread's current device as it was.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/problem.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::cuda {

std::string why_unavailable(int device_index);

// `max_sms` is the caller's cap; 0 takes them all.
planning::DeviceModel device_model(int device_index, int max_sms);

// The mangled names of the kernels that this process has launched.
std::vector<std::string> launched_kernels();

// The id of the capture that the stream is in, or 0.
uint64_t capture_id(int device_index, CUstream_st* stream);

// Workspaces here are aligned to planning::kWorkspaceAlignment and large enough.
size_t quantize_workspace_bytes(const Format& format);
void quantize(const core::QuantizeProblem& problem, const Context& context);
void dequantize(const core::DequantizeProblem& problem, const Context& context);
void reorder(const core::ReorderProblem& problem, const Context& context);
void convert_scale_tiles(const core::ScaleTilesProblem& problem, const Context& context);

}  // namespace lowmm::cuda
