// Each test spoils a valid GEMM in one way at a time.
#include <algorithm>
#include <memory>

#include "api/call.hpp"
#include "api/operand_check.hpp"
#include "gemm/expectation.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr int64_t kHuge = int64_t{1} << 40;

void* shifted(const void* data, int64_t bytes) {
  return static_cast<std::byte*>(const_cast<void*>(data)) + bytes;
}

class BadGemm : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    rig_ = std::make_unique<Rig>(
        GemmCase{
            .kernel = "fp8_row:fp8_block", .m = 4, .n = 200, .k = 160, .batch = 2, .bias_type = DType::f32},
        GetParam());
    restore();
  }

  // No refused call wrote anything, and the device still works.
  void TearDown() override {
    if (IsSkipped()) return;
    EXPECT_TRUE(rig_->out().untouched());
    EXPECT_TRUE(Expectation(*rig_).met_under(nullptr));
  }

  // Calls with `call` and `context` as the test left them, then makes them valid again.
  testing::AssertionResult refused(std::string_view argument, std::string_view words,
                                   Error::Code code = Error::value) {
    const testing::AssertionResult result = refuses([&] { gemm(call, context); }, argument, words, code);
    restore();
    return result;
  }

  Gemm call;
  Context context;

 private:
  void restore() {
    call = rig_->gemm();
    context = rig_->context();
  }

  std::unique_ptr<Rig> rig_;
};

TEST_P(BadGemm, Shapes) {
  call.w.data.shape[2] = 144;
  EXPECT_TRUE(refused("w", "[2, 200, 144], but a has [2, 4, 160]"));
  call.w.data.shape[0] = call.w.scales.shape[0] = 3;
  EXPECT_TRUE(refused("w", "batches must be equal"));
  for (const Dims& shape :
       {Dims{2, 5, 200}, Dims{2, 4, 199}, Dims{3, 4, 200}, Dims{4, 200}, Dims{2, 0, 200}}) {
    call.out.shape = shape;
    EXPECT_TRUE(refused("out", "give [2, 4, 200]"));
  }
  call.a.data.shape = {160};
  EXPECT_TRUE(refused("a", "must have 2 dimensions"));
  call.out.shape = {1, 2, 4, 200};
  EXPECT_TRUE(refused("out", "must have 2 dimensions"));
  for (const Dims& shape : {Dims{199}, Dims{4, 200}, Dims{}, Dims{2, 1, 200}}) {
    call.options.bias.shape = shape;
    EXPECT_TRUE(refused("bias", "must be [N] or [B, N]"));
  }
}

TEST_P(BadGemm, SizesAndStrides) {
  call.a.data.shape[1] = -4;
  EXPECT_TRUE(refused("a", "no size may be negative"));
  call.w.data.strides = {32000, -160, 1};
  EXPECT_TRUE(refused("w", "no stride may be negative"));
  call.out.strides = {200, 1};
  EXPECT_TRUE(refused("out", "one for each dimension"));
  call.a.data.shape = {2, kHuge, kHuge};
  EXPECT_TRUE(refused("a", "overflows"));
  call.a.data.shape = {0, kHuge, kHuge};
  EXPECT_TRUE(refused("a", "overflows"));
  call.out.strides = {1, INT64_MAX, 1};
  EXPECT_TRUE(refused("out", "overflows"));
}

TEST_P(BadGemm, Scales) {
  call.w.scales.shape = {2, 1, 2};
  EXPECT_TRUE(refused("w.scales", "fp8_block of the shape [2, 200, 160] needs [2, 2, 2]"));
  for (const Dims& shape : {Dims{}, Dims{1}, Dims{8}, Dims{1, 4}, Dims{3, 4, 1}}) {
    call.a.scales.shape = shape;
    EXPECT_TRUE(refused("a.scales", "needs [2, 4, 1]"));
  }
  call.a.scales = {};
  EXPECT_TRUE(refused("a.scales", "fp8_row needs scales"));
  call.a.scales.type = DType::bf16;
  EXPECT_TRUE(refused("a.scales", "must be fp32", Error::type));
  call.a.format = {};
  call.a.data.type = DType::bf16;
  EXPECT_TRUE(refused("a.scales", "bf16 has no scales"));
}

TEST_P(BadGemm, TypesAndFormats) {
  call.w.format.block_k = 64;
  EXPECT_TRUE(refused("w.format", "128x64 block; the formats are bf16, fp16, fp8_tensor", Error::type));
  call.w.format = {};
  EXPECT_TRUE(refused("w.format", "no format has e4m3 elements and no scales", Error::type));
  call.a = {.data = {call.a.data.data, DType::i8, {4, 160}}};
  EXPECT_TRUE(refused("a.format", "no format has int8 elements", Error::type));
  call.a = {};
  EXPECT_TRUE(refused("a", "no element type", Error::type));
  call.a.data.type = DType::e5m2;
  EXPECT_TRUE(refused("a", "fp8_row has e4m3 elements", Error::type));
  call.out.type = DType::e4m3;
  EXPECT_TRUE(refused("out", "must be fp32, bf16 or fp16", Error::type));
  call.options.bias.type = DType::e5m2;
  EXPECT_TRUE(refused("bias", "must be fp32, bf16 or fp16", Error::type));
  call.options.bias.type = DType::none;
  EXPECT_TRUE(refused("bias", "data but no type", Error::type));
}

TEST_P(BadGemm, Pointers) {
  for (const auto& [view, argument] : {std::pair{&call.a.data, "a"},
                                       {&call.a.scales, "a.scales"},
                                       {&call.w.data, "w"},
                                       {&call.w.scales, "w.scales"},
                                       {&call.options.bias, "bias"}}) {
    view->data = nullptr;
    EXPECT_TRUE(refused(argument, "null pointer"));
  }
  call.out.data = nullptr;
  EXPECT_TRUE(refused("out", "null pointer"));
  call.out.data = shifted(call.out.data, 1);
  EXPECT_TRUE(refused("out", "aligned to 2 bytes"));
  call.w.scales.data = shifted(call.w.scales.data, 2);
  EXPECT_TRUE(refused("w.scales", "aligned to 4 bytes"));
}

TEST_P(BadGemm, Overlap) {
  constexpr int64_t kOutBytes = int64_t{2} * 4 * 200 * 2;
  call.a.data.data = shifted(call.out.data, kOutBytes - 1);
  EXPECT_TRUE(refused("out", "overlaps a "));
  call.w.data.data = shifted(call.out.data, 16);
  EXPECT_TRUE(refused("out", "overlaps w "));
  call.w.scales.data = call.out.data;
  EXPECT_TRUE(refused("out", "overlaps w.scales"));
  call.options.bias.data = call.out.data;
  EXPECT_TRUE(refused("out", "overlaps bias"));
  context.workspace = {static_cast<std::byte*>(call.out.data), 1};
  EXPECT_TRUE(refused("out", "overlaps workspace"));
  context.workspace = {static_cast<std::byte*>(const_cast<void*>(call.w.data.data)), 64};
  EXPECT_TRUE(refused("workspace", "overlaps w "));
  for (const Dims& strides : {Dims{0, 200, 1}, Dims{800, 199, 1}, Dims{800, 200, 0}, Dims{200, 200, 1}}) {
    call.out.strides = strides;
    EXPECT_TRUE(refused("out", "overlaps itself"));
  }
}

TEST_P(BadGemm, DevicesAndCaps) {
  const Device other = GetParam() == kCpu ? kGpu : kCpu;
  call.w.scales.device = other;
  EXPECT_TRUE(refused("w.scales", "a call runs on one device", Error::device));
  call.out.device = other;
  EXPECT_TRUE(refused("out", "a call runs on one device", Error::device));
  for (const Device missing :
       {Device{Device::cuda, 4096}, Device{Device::cuda, -1}, Device{Device::cpu, 1}}) {
    for (View* view : {&call.a.data, &call.a.scales, &call.w.data, &call.w.scales, &call.options.bias})
      view->device = missing;
    call.out.device = missing;
    EXPECT_TRUE(refused("a", "not available: " + why_unavailable(missing), Error::device));
  }
  context.threads = -1;
  EXPECT_TRUE(refused("threads", "is -1"));
  context.max_sms = -2;
  EXPECT_TRUE(refused("max_sms", "is -2"));
}

TEST_P(BadGemm, PackedOperands) {
  // Validation reads no data and comes before the search for a GPU, so a label is enough here.
  const auto label_packed = [](Operand& operand) {
    operand.packing = core::kKBlockPacking;
    operand.data.strides = api::packed_seal(operand.data.type, operand.data.shape);
    operand.data.device = kGpu;
  };
  label_packed(call.a);
  EXPECT_TRUE(refused("a", "only w may be"));
  for (const Dims& slice : {Dims{1, 200, 160}, Dims{2, 192, 160}, Dims{2, 200, 144}, Dims{200, 160}}) {
    label_packed(call.w);
    call.w.data.shape = slice;
    EXPECT_TRUE(refused("w", "cannot be sliced or altered"));
  }
  label_packed(call.w);
  call.w.data.device = kCpu;
  EXPECT_TRUE(refused("w", "cannot be sliced or altered"));
  label_packed(call.w);
  call.w.data.data = shifted(call.w.data.data, 8);
  EXPECT_TRUE(refused("w", "aligned to 16 bytes"));
  label_packed(call.w);
  call.w.packing = Packing::plain;
  EXPECT_TRUE(refused("w", "no stride may be negative"));
  call.w.packing = core::kKBlockPacking;
  EXPECT_TRUE(refused("w", "not as pack() left it"));
  call.w.packing = Packing{7};
  EXPECT_TRUE(refused("w.packing", "is 7"));
}

LOWMM_ON_EVERY_DEVICE(BadGemm);

TEST(Workspace, IsAlignedFromAnyStartOrRefused) {
  const Buffer memory(kCpu, 2048, false);
  const size_t size = api::with_alignment_slack(1000);
  for (const size_t offset : {0, 1, 255}) {
    const std::span given(memory.data() + offset, size);
    const std::span aligned = api::with_aligned_workspace({.workspace = given}, 1000, "").workspace;
    EXPECT_EQ(aligned.data(), memory.data() + (offset == 0 ? 0 : 256));
    EXPECT_EQ(aligned.size(), 1000U);
    EXPECT_LE(aligned.data() + aligned.size(), given.data() + given.size());
    EXPECT_TRUE(refuses([&] { api::with_aligned_workspace({.workspace = given.subspan(1)}, 1000, ""); },
                        "workspace", "has 1254 bytes, but this call needs 1255", Error::workspace));
  }
  EXPECT_EQ(api::with_alignment_slack(0), 0U);
}

TEST_P(GpuOnly, WorkspaceTooSmallIsRefused) {
  const Rig rig({"bf16", 1, 16, 8192}, kGpu);
  const std::vector<Plan> all = plans(rig.gemm());
  const Plan& hungriest = *std::ranges::max_element(all, {}, &Plan::workspace_bytes);
  ASSERT_GT(hungriest.workspace_bytes(), 0U);
  const Tensor workspace = raw_memory(kGpu, hungriest.workspace_bytes() - 1);
  EXPECT_TRUE(refuses([&] { gemm(rig.gemm(), {rig.context().stream, workspace.span()}, &hungriest); },
                      "workspace", "workspace_bytes()", Error::workspace));
  EXPECT_TRUE(rig.out().untouched() && workspace.untouched());
}

}  // namespace
}  // namespace lowmm::test
