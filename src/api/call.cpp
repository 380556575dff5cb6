#include "api/call.hpp"

#include "api/overlap.hpp"
#include "core/sizes.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"
#include "lowmm/registry.hpp"
#include "plan/workspace.hpp"

namespace lowmm::api {
namespace {

using planning::kWorkspaceAlignment;

void require_data(const Argument& argument) {
  if (argument.data != nullptr || argument.bytes == 0) return;
  fail(Error::value, argument.name, "is a null pointer, which only an empty tensor may be");
}

void require_apart(const Argument& written, const Argument& other) {
  if (!may_overlap(written, other)) return;
  fail(Error::value, written.name,
       "overlaps {} ({} bytes at {:#x}, and {} at {:#x}), but what a call writes must lie apart from the "
       "rest; pass another tensor or buffer",
       other.name.text(), written.bytes, written.address(), other.bytes, other.address());
}

}  // namespace

void require_one_device(const Arguments& arguments) {
  const Argument& first = **arguments.begin();
  for (const Argument* argument : arguments) {
    if (argument->device == first.device) continue;
    fail(Error::device, argument->name, "is on {}, but {} is on {}, and a call runs on one device",
         core::text(argument->device), first.name.text(), core::text(first.device));
  }
}

void check_memory(const Arguments& inputs, const Arguments& outputs, const Context& context) {
  const Argument workspace = raw_bytes(context.workspace.data(), context.workspace.size(), {}, {"workspace"});
  require_data(workspace);
  for (const Argument* input : inputs) require_data(*input);
  for (const Argument* output : outputs) require_data(*output);

  for (const Argument* output : outputs) {
    if (may_overlap_itself(*output)) {
      fail(Error::value, output->name, "overlaps itself: as {} it has the strides {}",
           core::text(Dims(output->extents)), core::text(Dims(output->strides)));
    }
    for (const Argument* input : inputs) require_apart(*output, *input);
    for (const Argument* earlier : outputs) {
      if (earlier == output) break;
      require_apart(*output, *earlier);
    }
    require_apart(*output, workspace);
  }
  for (const Argument* input : inputs) require_apart(workspace, *input);
}

void require_available(const Argument& argument) {
  const std::string reason = why_unavailable(argument.device);
  if (reason.empty()) return;
  fail(Error::device, argument.name, "is on {}, which is not available: {}", core::text(argument.device),
       reason);
}

planning::DeviceModel device_model(const Argument& argument, const Context& context) {
  if (context.threads < 0) fail(Error::value, {"threads"}, "is {}, but may not be negative", context.threads);
  if (context.max_sms < 0) fail(Error::value, {"max_sms"}, "is {}, but may not be negative", context.max_sms);
  require_available(argument);
  return argument.device.kind == Device::cpu ? cpu::device_model(context.threads)
                                             : cuda::device_model(argument.device.index, context.max_sms);
}

int64_t quantizer_bytes(const Format& format, Device device) {
  return device.kind == Device::cpu ? 0 : static_cast<int64_t>(cuda::quantize_workspace_bytes(format));
}

size_t with_alignment_slack(size_t aligned_bytes) {
  return aligned_bytes == 0 ? 0 : aligned_bytes + kWorkspaceAlignment - 1;
}

Context with_aligned_workspace(const Context& context, size_t aligned_bytes, std::string_view sizer) {
  // An aligned workspace needs the slack too, so that success never depends on the address.
  const size_t needed = with_alignment_slack(aligned_bytes);
  if (context.workspace.size() < needed) {
    fail(Error::workspace, {"workspace"}, "has {} bytes, but this call needs {}; {} gives a size that serves",
         context.workspace.size(), needed, sizer);
  }
  Context result = context;
  result.workspace = {};
  if (aligned_bytes > 0) {
    const auto start = reinterpret_cast<uintptr_t>(context.workspace.data());
    result.workspace = context.workspace.subspan(round_up(start, kWorkspaceAlignment) - start, aligned_bytes);
  }
  return result;
}

}  // namespace lowmm::api
