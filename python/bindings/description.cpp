// Queries that involve no tensor, as C functions for ctypes, so that they also work while torch traces.
#include <utility>

#include "call.hpp"
#include "layout.hpp"
#include "text.hpp"

using lowmm::bindings::Layout;
using lowmm::bindings::text;

extern "C" {

// The version, then a line for each format: its name, element, block rows, block K, scale type, and
// whether it has offsets and a global scale.
[[gnu::visibility("default")]] const char* lowmm_describe() {
  static const std::string description = [] {
    std::string lines(lowmm::version());
    for (const auto& [name, format, summary] : lowmm::formats()) {
      const auto scale = lowmm::name(format.scale_type());
      lines += text('\n', name, ' ', lowmm::name(format.element), ' ', format.block_rows, ' ', format.block_k,
                    ' ', scale, ' ', format.offset, ' ', format.global);
    }
    return lines;
  }();
  return description.c_str();
}

// A line for each activation, in the order of Activation::Kind: its name, and whether it is gated.
[[gnu::visibility("default")]] const char* lowmm_activations() {
  static const std::string description = [] {
    std::string lines;
    for (const std::string_view name : lowmm::activation_names())
      lines += text(name, ' ', lowmm::Activation::parse(name).gated(), '\n');
    return lines;
  }();
  return description.c_str();
}

[[gnu::visibility("default")]] const char* lowmm_why_no_gpu(int index) {
  thread_local std::string reason;
  reason = lowmm::bindings::unavailable({lowmm::Device::cuda, index});
  return reason.c_str();
}

[[gnu::visibility("default")]] void lowmm_record_plans() { lowmm::bindings::recorded_plan() = ""; }

// Ends the recording, and gives the plan of this thread's latest call.
[[gnu::visibility("default")]] const char* lowmm_recorded_plan() {
  thread_local std::string plan;
  plan = std::exchange(lowmm::bindings::recorded_plan(), std::nullopt).value_or("");
  return plan.c_str();
}

// -1 for a layout that cannot be packed.
[[gnu::visibility("default")]] int64_t lowmm_packed_bytes(const char* layout_text) {
  try {
    return static_cast<int64_t>(Layout::parse(layout_text).packed_size());
  } catch (const lowmm::Error&) {
    return -1;
  }
}
}
