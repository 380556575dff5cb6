// Each bad convolution is refused by name, with nothing written.
#include <climits>

#include "conv/expectation.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

class BadConv : public DeviceTest {
 protected:
  using Change = std::function<void(Conv3d&)>;

  static testing::AssertionResult refused(const char* kernel, const Change& change, std::string_view argument,
                                          std::string_view words, Error::Code code = Error::value) {
    const ConvRig rig({.kernel = kernel, .bias_type = DType::f32}, GetParam());
    const Tensor workspace = raw_memory(GetParam(), conv3d_workspace_bytes(rig.conv(), rig.context()));
    Context context = rig.context();
    context.workspace = workspace.span();
    Conv3d conv = rig.conv();
    change(conv);
    const testing::AssertionResult result = refuses([&] { conv3d(conv, context); }, argument, words, code);
    if (!rig.out.untouched() || !workspace.untouched()) return testing::AssertionFailure() << "it wrote";
    return result;
  }
};

TEST_P(BadConv, Shapes) {
  EXPECT_TRUE(
      refused("bf16", [](Conv3d& c) { c.filter.data.shape[1] = 8; }, "filter", "channels (8 and 16)"));
  EXPECT_TRUE(
      refused("bf16", [](Conv3d& c) { c.filter.data.shape[2] = 7; }, "filter", "larger than the padded"));
  EXPECT_TRUE(
      refused("bf16", [](Conv3d& c) { c.dilation[1] = 4; }, "filter", "height of 9 at a dilation of 4"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.filter.data.shape[4] = 0; }, "filter", "at least 1"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.data.shape = {16, 4, 6, 7}; }, "x", "5 dimensions"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.data.shape[0] = -1; }, "x", "negative"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.data.shape[0] = INT64_MAX; }, "x", "overflows"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.data.shape[4] = int64_t{1} << 32; }, "x", "2^30"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.filter.data.shape[1] = 1 << 24; }, "filter", "2^26"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.out.shape[3] = 5; }, "out", "give [1, 16, 4, 6, 7]"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.options.bias.shape = {15}; }, "bias", "[16]"));
}

TEST_P(BadConv, Settings) {
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.stride[2] = 0; }, "stride", "[1, 1, 0]"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.dilation[0] = -1; }, "dilation", "below 1"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.pad_before[0] = -1; }, "pad_before", "negative"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.pad_after[1] = -2; }, "pad_after", "negative"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.pad_after[1] = INT_MAX; }, "pad_after", "2^30"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.dilation[1] = INT_MAX; }, "filter", "larger than"));
  const auto grouped = [](Conv3d& c) {
    c.groups = 2;
    c.filter.data.shape[1] = 8;
  };
  EXPECT_TRUE(refused("bf16", grouped, "groups", "grouped convolution"));
}

TEST_P(BadConv, Fp4) {
  for (const int block : {-16, 8, 48, 512}) {
    EXPECT_TRUE(refused(
        "fp32_as_fp4", [&](Conv3d& c) { c.options.fp4_block_size = block; }, "fp4_block_size",
        "16, 32, 64, 128 or 256"));
  }
  EXPECT_TRUE(refused("fp32_as_fp4", [](Conv3d& c) { c.options.act_amax = {}; }, "act_amax", "left out"));
  EXPECT_TRUE(
      refused("fp32_as_fp4", [](Conv3d& c) { c.options.act_amax.data = nullptr; }, "act_amax", "null"));
  EXPECT_TRUE(refused("fp32_as_fp4", [](Conv3d& c) { c.options.act_amax.shape = {2}; }, "act_amax", "[1]"));
  EXPECT_TRUE(
      refused("fp32_as_fp4", [](Conv3d& c) { c.options.fp4_block_size = 0; }, "act_amax", "is given"));
  const auto on_fp8 = [](Conv3d& c) { c.options = {.fp4_block_size = 16, .act_amax = c.x.scales}; };
  EXPECT_TRUE(refused("fp8_tensor", on_fp8, "x", "under FP4", Error::type));
}

TEST_P(BadConv, Formats) {
  EXPECT_TRUE(
      refused("bf16", [](Conv3d& c) { c.x.data.type = DType::f16; }, "filter", "x is fp16", Error::type));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.out.type = DType::e4m3; }, "out", "e4m3", Error::type));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.scales = c.options.bias; }, "x.scales", "has no"));
  EXPECT_TRUE(refused("fp8_tensor", [](Conv3d& c) { c.x.scales = {}; }, "x.scales", "left out"));
  const auto as = [](const char* format) {
    return [format](Conv3d& c) { c.x.format = Format::parse(format); };
  };
  EXPECT_TRUE(refused("fp8_tensor", as("fp8_row"), "x.format", "one scale", Error::type));
  EXPECT_TRUE(refused("fp8_tensor", as("fp8_block"), "x.format", "fp8_block", Error::type));
  EXPECT_TRUE(
      refused("fp8_tensor:fp8_row", [](Conv3d& c) { c.filter.scales.shape = {8}; }, "filter.scales", "[16]"));
  EXPECT_TRUE(
      refused("bf16", [](Conv3d& c) { c.filter.packing = Packing{1}; }, "filter.packing", "pack_filter"));
}

TEST_P(BadConv, Memory) {
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.data.data = nullptr; }, "x", "null"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.data.data = c.out.data; }, "out", "overlaps x"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.options.bias.data = c.out.data; }, "out", "overlaps bias"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.out.strides[1] = 0; }, "out", "overlaps itself"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.out.strides[2] += 16; }, "out", "evenly spaced"));
  EXPECT_TRUE(refused("bf16", [](Conv3d& c) { c.x.data.strides[2] = -1; }, "x", "negative"));
  EXPECT_TRUE(refused(
      "bf16", [](Conv3d& c) { c.filter.data.device.index = 1; }, "filter", "one device", Error::device));
}

TEST_P(BadConv, WorkspacesAndPlans) {
  const ConvRig rig({.x = kNcdhw}, GetParam());
  const ConvRig other({.stride = {1, 2, 1}, .x = kNcdhw}, GetParam());
  const Conv3dPlan plan = conv3d_plan(other.conv(), {}, rig.context());
  EXPECT_TRUE(refuses([&] { conv3d(rig.conv(), rig.context()); }, "workspace", "conv3d_workspace_bytes()",
                      Error::workspace));
  EXPECT_TRUE(refuses([&] { conv3d(rig.conv(), rig.context(), &plan); }, "plan", "was made for 84 windows"));
  EXPECT_TRUE(refuses([&] { conv3d_plan(rig.conv(), "fastest"); }, "plan", "matches no plan"));
  EXPECT_TRUE(refuses([] { Conv3dKernel::parse("int4"); }, "kernel", "fp32_as_fp4"));
  EXPECT_TRUE(rig.out.untouched());
  EXPECT_TRUE(ConvExpectation(rig).met_under(nullptr));
}

TEST_P(BadConv, Conversions) {
  const ConvRig rig({.kernel = "fp8_tensor"}, GetParam());
  const Operand filter = rig.conv().filter;
  const Tensor memory = raw_memory(GetParam(), packed_filter_bytes(filter) + 1);
  const MutableOperand fp8{rig.x.view(), rig.kernel.x, rig.x_scale.view()};
  EXPECT_TRUE(
      refuses([&] { pack_filter(filter, memory.span().first(16)); }, "into", "packed_filter_bytes()"));
  EXPECT_TRUE(refuses([&] { pack_filter(filter, memory.span().subspan(1)); }, "into", "aligned"));
  EXPECT_TRUE(refuses([&] { packed_filter_bytes(filter, {.for_fp4 = true}); }, "filter", "FP4", Error::type));
  EXPECT_TRUE(
      refuses([&] { unpack_filter(filter, {rig.out.view()}); }, "plain.format", "fp8_tensor", Error::type));
  EXPECT_TRUE(refuses([&] { conv3d_quantize(rig.x.view(), fp8); }, "source", "e4m3", Error::type));
  EXPECT_TRUE(refuses([&] { conv3d_quantize(rig.out.view(), {rig.out.view()}); }, "out.format", "fp8_tensor",
                      Error::type));
  EXPECT_TRUE(refuses([&] { conv3d_quantize(rig.out.view(), fp8, {}, {.rounding = ScaleRounding::floor}); },
                      "rounding", "e8m0"));
  EXPECT_TRUE(memory.untouched());
}

LOWMM_ON_EVERY_DEVICE(BadConv);

TEST_P(GpuOnly, APackedFilterCannotBeSliced) {
  const ConvRig rig({.packed = Packed::for_this}, kGpu);
  Conv3d conv = rig.conv();
  conv.filter.data.shape[0] = conv.out.shape[1] = 8;
  EXPECT_TRUE(refuses([&] { conv3d_plan(conv); }, "filter", "cannot be sliced"));
}

}  // namespace
}  // namespace lowmm::test
