#include "conv/rig.hpp"

#include <algorithm>

#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

Dims five(int64_t outer, int64_t channels, const Three& dims) {
  return {outer, channels, dims[0], dims[1], dims[2]};
}

DType or_else(DType type, DType otherwise) { return type != DType::none ? type : otherwise; }

Operand operand_of(const OwnedVolume& volume, const Format& format, const Tensor& scales) {
  return format.scaled ? Operand{volume.view(), format, scales.view()} : Operand{volume.view()};
}

}  // namespace

ConvRig::ConvRig(const ConvCase& c, Device device)
    : problem(c),
      kernel(Conv3dKernel::parse(c.kernel)),
      x(device, or_else(c.x_type, kernel.x.element), five(c.batch, c.channels, c.input), c.x),
      filter(device, or_else(c.filter_type, kernel.filter.element), five(c.filters, c.channels, c.window),
             c.filter),
      out(device, c.out_type, c.out_shape(), c.out),
      x_scale(device, DType::f32, {}),
      filter_scales(device, DType::f32, {kernel.filter.block_rows == 1 ? c.filters : 1}, {.step = 2}),
      bias(device, or_else(c.bias_type, DType::f32), {c.filters}),
      act_amax(device, DType::f32, {1}) {
  x.fill(normal(1));
  filter.fill(normal(2));
  x_scale.fill(constant(0.75F));
  filter_scales.fill(
      [](int64_t /*row*/, int64_t column) { return 0.5F + static_cast<float>(column % 7) / 8; });
  bias.fill(normal(3));
  act_amax.fill(constant(3.3F));  // some values pass it, and saturate
  if (c.accumulate) out.fill(normal(4));
  initial_out_ = out.image();
  if (c.packed == Packed::no) return;
  const FilterPackOptions options{.for_fp4 = c.packed == Packed::for_this ? kernel.fp4 : !kernel.fp4,
                                  .as_bf16 = kernel.as_bf16};
  // Packing for FP4 would change the other types.
  if (options.for_fp4 && !kernel.fp4 && kernel.filter.element != DType::bf16 && !kernel.as_bf16) return;
  packed_memory_ = raw_memory(device, packed_filter_bytes(plain_filter(), options));
  packed_ = pack_filter(plain_filter(), packed_memory_->span(), context(), options);
}

void ConvRig::fill_with_ones() const {
  for (const OwnedVolume* volume : {&x, &filter}) volume->fill(constant(1));
  for (const Tensor* scales : {&x_scale, &filter_scales}) scales->fill(constant(1));
  act_amax.fill(constant(1));
}

Operand ConvRig::plain_filter() const { return operand_of(filter, kernel.filter, filter_scales); }

Conv3d ConvRig::conv() const {
  return {.x = operand_of(x, kernel.x, x_scale),
          .filter = packed_memory_ ? packed_ : plain_filter(),
          .out = out.view(),
          .stride = problem.stride,
          .dilation = problem.dilation,
          .pad_before = problem.pad_before,
          .pad_after = problem.pad_after,
          .options = {.bias = problem.bias_type != DType::none ? View(bias.view()) : View{},
                      .accumulate = problem.accumulate,
                      .fast_accum = problem.fast_accum,
                      .fp4_block_size = kernel.fp4 ? problem.fp4_block_size : 0,
                      .act_amax = kernel.fp4 ? View(act_amax.view()) : View{},
                      .as_bf16 = kernel.as_bf16}};
}

Context ConvRig::context() const { return context_for(out.view().device, problem.cap); }

std::vector<Conv3dPlan> ConvRig::plans(std::string_view backend) const {
  std::vector<Conv3dPlan> result = conv3d_plans(conv(), context());
  std::erase_if(result, [&](const Conv3dPlan& plan) { return !plan.describe().starts_with(backend); });
  for (const std::string order : {"im2col order=taps", "im2col order=channels"}) {
    if (std::ranges::any_of(result,
                            [&](const Conv3dPlan& plan) { return plan.describe().starts_with(order); }))
      result.insert(result.begin() + 1, conv3d_plan(conv(), order + " chunk=1", context()));
  }
  return result;
}

Bytes ConvRig::run(const Conv3dPlan* plan) const {
  const size_t bytes = plan != nullptr ? plan->workspace_bytes() : conv3d_workspace_bytes(conv(), context());
  reset_out();
  with_workspace(out.view().device, context(), bytes,
                 [&](const Context& with) { conv3d(conv(), with, plan); });
  return out.image();
}

}  // namespace lowmm::test
