#include "call.hpp"

#include <dlfcn.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <array>
#include <limits>

#include "text.hpp"

namespace lowmm::bindings {
namespace {

// torch's getter is looked up rather than linked, so that a CUDA build also loads with a CPU-only torch.
CUstream_st* current_stream(int device_index) {
  using Getter = AOTITorchError (*)(int32_t, void**);
  static const auto getter = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
    void* symbol = library == nullptr ? nullptr : dlsym(library, "aoti_torch_get_current_cuda_stream");
    if (symbol == nullptr) throw Error(Error::device, "torch", "was not built for CUDA");
    return reinterpret_cast<Getter>(symbol);
  }();
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(getter(device_index, &stream));
  return static_cast<CUstream_st*>(stream);
}

// A hash of what a plan depends on. If two problems share it, one only gets a needlessly large workspace.
uint64_t fingerprint(const Linear& problem, const Context& context) {
  uint64_t hash = 0;
  const auto mix = [&hash](auto... values) {
    ((hash = (hash ^ hash >> 29 ^ static_cast<uint64_t>(values)) * 0x9E3779B97F4A7C15U), ...);
  };
  const LinearOptions& options = problem.options;
  for (const View& view : {problem.x.data, problem.w.data, View(problem.out), options.residual})
    mix(view.type, view.shape[0], view.shape[1], view.strides[0],
        reinterpret_cast<uintptr_t>(view.data) % 16);
  for (const Format* format :
       {&problem.x.format, &problem.w.format, &problem.w.activations, &options.activations})
    mix(format->element, format->block_rows, format->block_k);
  mix(problem.w.scales.type, problem.w.offsets.type, problem.w.packing, options.norm.weight.type,
      options.input_scale.type, options.act.kind, options.act.interleaved, options.fast_accum, options.math);
  mix(problem.out.device.index, context.threads, context.max_sms);
  return hash;
}

}  // namespace

int saturated(int64_t value) {
  using Limits = std::numeric_limits<int>;
  return static_cast<int>(std::clamp<int64_t>(value, Limits::min(), Limits::max()));
}

std::string unavailable(Device device) {
  std::string reason = why_unavailable(device);
#ifndef LOWMM_WITH_CUDA
  if (!reason.empty()) {
    reason +=
        ". For one that has, put the nvcc of CUDA 12.8 or later in PATH, and run `LOWMM_CUDA=ON pip install "
        "--force-reinstall --no-deps --no-cache-dir .` in lowmm's source";
  }
#endif
  return reason;
}

std::optional<std::string>& recorded_plan() {
  thread_local std::optional<std::string> record;
  return record;
}

Call::Call(Device device, std::string_view name, int64_t max_sms) : device_(device) {
  context_.max_sms = saturated(max_sms);
  if (device.kind == Device::cpu) {
    context_.threads = static_cast<int>(torch::stable::get_num_threads());
    return;
  }
  if (const std::string reason = unavailable(device); !reason.empty())
    throw Error(Error::device, std::string(name), text("is on cuda:", device.index, ", but ", reason));
  context_.stream = current_stream(device.index);
}

const Context& Call::context(size_t workspace_bytes) {
  if (!try_workspace(workspace_bytes)) out_of_memory(workspace_bytes, device_, "workspace");
  return context_;
}

void Call::run_linear(const Linear& problem) {
  struct Seen {
    uint64_t fingerprint;
    size_t workspace_bytes;
  };
  constexpr int kSlotBits = 10;
  thread_local std::array<Seen, 1 << kSlotBits> table{};
  const uint64_t key = fingerprint(problem, context_);
  Seen& seen = table.at(key >> (64 - kSlotBits));
  if (seen.fingerprint == key && !recorded_plan() && try_workspace(seen.workspace_bytes)) {
    try {
      linear(problem, context_);
      return;
    } catch (const Error& error) {
      if (error.code != Error::workspace) throw;  // the library refuses a small workspace before it writes
    }
  }
  seen = {key, run<const Linear&>(problem, linear_plan, linear_plans, linear)};
}

bool Call::is_baseline(std::string_view plan) {
  return plan.find("naive") != std::string_view::npos || plan.find("reference") != std::string_view::npos;
}

bool Call::try_workspace(size_t bytes) {
  workspace_.reset();
  context_.workspace = {};
  if (bytes == 0) return true;
  workspace_ = try_allocate(bytes, device_);
  if (workspace_) context_.workspace = {static_cast<std::byte*>(workspace_->data_ptr()), bytes};
  return workspace_.has_value();
}

size_t Call::smaller_workspace(std::span<const size_t> sizes, size_t failed) {
  const size_t least = sizes.empty() ? failed : std::ranges::min(sizes);
  for (size_t i = 0; i < sizes.size() && least < failed; ++i) {
    // A failed allocation synchronizes and empties torch's cache, so each try must be well below the last.
    if (sizes[i] > std::max(least, failed / 4 * 3)) continue;
    if (try_workspace(sizes[i])) return i;
    failed = sizes[i];
  }
  out_of_memory(failed, device_, "workspace");
}

}  // namespace lowmm::bindings
