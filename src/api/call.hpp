// Checks of a call as a whole: its device, its context, and the memory that it reads and writes.
#pragma once

#include <array>
#include <cstddef>

#include "api/operand_check.hpp"
#include "lowmm/context.hpp"
#include "plan/device_model.hpp"

namespace lowmm::api {

// A list of the arguments that are present. An operand stands for all its parts.
class Arguments {
 public:
  template <class... Parts>
  Arguments(const Parts*... parts) {  // NOLINT(google-explicit-constructor): written as a list in braces
    static_assert(sizeof...(parts) * kOperandParts <= kCapacity);
    (add(*parts), ...);
  }

  const Argument* const* begin() const { return list_.data(); }
  const Argument* const* end() const { return list_.data() + size_; }

 private:
  static constexpr size_t kOperandParts = 4;
  static constexpr size_t kCapacity = 20;

  void add(const Argument& argument) {
    if (argument.type != DType::none) list_[size_++] = &argument;
  }
  void add(const CheckedOperand& operand) {
    for (const Argument* part : {&operand.elements, &operand.scales, &operand.offsets, &operand.global_scale})
      add(*part);
  }

  std::array<const Argument*, kCapacity> list_{};
  size_t size_ = 0;
};

// Throws unless every argument is on the first one's device.
void require_one_device(const Arguments& arguments);

// Throws if a pointer is null, or if an output or the workspace overlaps anything else.
void check_memory(const Arguments& inputs, const Arguments& outputs, const Context& context);

void require_available(const Argument& argument);

// The device of `argument` under the context's caps. Throws if it is not available.
planning::DeviceModel device_model(const Argument& argument, const Context& context);

// The quantizer's own workspace, without slack.
int64_t quantizer_bytes(const Format& format, Device device);

// What a caller must provide so that `aligned_bytes` fit, wherever the workspace starts.
size_t with_alignment_slack(size_t aligned_bytes);

// The context for a back end. Throws if the workspace is too small, and names `sizer` as the remedy.
Context with_aligned_workspace(const Context& context, size_t aligned_bytes, std::string_view sizer);

}  // namespace lowmm::api
