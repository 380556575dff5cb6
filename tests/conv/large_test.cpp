// A video past 2^31 elements, where a 32-bit offset would wrap. It is filled on the device, and only some
// pixels come back.
#include "core/codec.hpp"
#include "core/volume.hpp"
#include "lowmm/conv.hpp"
#include "support/call.hpp"
#include "support/gpu.hpp"
#include "support/suite.hpp"
#include "support/tensor.hpp"

namespace lowmm::test {
namespace {

constexpr core::Dims3 kInputDims{362, 370, 251};
constexpr int64_t kChannels = 64;
constexpr int64_t kFilters = 32;
constexpr int64_t kPixels = core::product(kInputDims);

// Fills by doubling: each step copies all that is filled so far.
Buffer ones(DType type, int64_t count) {
  const Buffer buffer(kGpu, dense_bytes(type, {count}), true);
  Bytes one(dense_bytes(type, {1}));
  core::store(one.data(), type, 0, 1);
  buffer.write(0, one);
  for (size_t done = one.size(); done < buffer.size(); done *= 2)
    gpu::copy(buffer.data() + done, buffer.data(), std::min(done, buffer.size() - done));
  return buffer;
}

MutableView video(const Buffer& buffer, DType type, int64_t channels, bool channels_last) {
  const Dims shape{1, channels, kInputDims[0], kInputDims[1], kInputDims[2]};
  return {buffer.data(), type, shape, channels_last ? ndhwc_strides(shape) : Dims{}, kGpu};
}

// The very last element of x is 3, so that a wrapped offset shows.
void set_last(const Buffer& x, DType type) {
  Bytes three(dense_bytes(type, {1}));
  core::store(three.data(), type, 0, 3);
  x.write(x.size() - three.size(), three);
}

void check(Conv3d conv, bool channels_last, float last_corner) {
  const Buffer out(kGpu, dense_bytes(DType::f32, {kPixels, kFilters}), true);
  conv.out = video(out, DType::f32, kFilters, channels_last);
  conv.pad_before = conv.pad_after = {1, 1, 1};
  std::string seen;
  for (const Conv3dPlan& plan : conv3d_plans(conv)) {
    const std::string backend = backend_of(plan);
    if (seen.find(backend) != std::string::npos) continue;
    seen += backend;
    SCOPED_TRACE(plan.describe());
    EXPECT_LE(plan.workspace_bytes(), static_cast<size_t>(2 * kChannels * kPixels + (257 << 20)));
    const Buffer workspace(kGpu, plan.workspace_bytes(), true);
    out.fill(kPoison);
    conv3d(conv, {gpu::stream(), {workspace.data(), workspace.size()}}, &plan);
    const int64_t inward = kInputDims[1] * kInputDims[2] + kInputDims[2] + 1;
    for (const auto& [pixel, value] : {std::pair{int64_t{0}, 512.0F},
                                       {inward, 1728.0F},
                                       {kPixels - 1 - 2 * inward, 1728.0F},
                                       {kPixels - 1, last_corner}}) {
      for (const int64_t filter : {int64_t{0}, kFilters - 1}) {
        const int64_t index = channels_last ? pixel * kFilters + filter : filter * kPixels + pixel;
        EXPECT_NEAR(core::load(out.read(4 * index, 4).data(), DType::f32, 0), value, 0.01)
            << "pixel " << pixel;
      }
    }
  }
}

TEST_P(GpuOnly, ConvolvesALargeVideo) {
  if (quick()) GTEST_SKIP() << "too large for a quick run";
  if (gpu::free_bytes() < (size_t{18} << 30)) GTEST_SKIP() << "needs 18 GiB of GPU memory";
  const Buffer x = ones(DType::bf16, kChannels * kPixels);
  set_last(x, DType::bf16);
  const Dims window{kFilters, kChannels, 3, 3, 3};
  const Buffer filter = ones(DType::bf16, kFilters * kChannels * 27);
  const Operand weights{{filter.data(), DType::bf16, window, {}, kGpu}};
  for (const bool channels_last : {true, false})
    check({{video(x, DType::bf16, kChannels, channels_last)}, weights}, channels_last, 514);

  // A global scale of 1 / 1344 holds the ones exactly, and clips the 3 to 2.
  const Tensor amax(kGpu, DType::f32, {});
  amax.fill(constant(2));
  check({.x = {video(x, DType::bf16, kChannels, false)},
         .filter = weights,
         .options = {.fp4_block_size = 128, .act_amax = amax.view()}},
        false, 513);

  // From NCDHW to FP8 in NDHWC: under a searched scale, and then under one that rounds nothing.
  const Format fp8 = Format::parse("fp8_tensor");
  const Buffer codes(kGpu, kChannels * kPixels, true);
  const Tensor given(kGpu, DType::f32, {});
  const Tensor scale(kGpu, DType::f32, {});
  const View source = video(x, DType::bf16, kChannels, false);
  const MutableOperand quantized{video(codes, DType::e4m3, kChannels, true), fp8, scale.view()};
  const Tensor workspace = raw_memory(kGpu, conv3d_quantize_workspace_bytes(source, fp8));
  conv3d_quantize(source, quantized, {gpu::stream(), workspace.span()});
  EXPECT_FLOAT_EQ(scale.values()[0], 3.0F / 448);
  given.fill(constant(0.5F));
  conv3d_quantize(source, quantized, {gpu::stream(), workspace.span()}, {.scale = given.view()});
  const Buffer fp8_filter = ones(DType::e4m3, kFilters * kChannels * 27);
  given.fill(constant(1));
  check({quantized, {{fp8_filter.data(), DType::e4m3, window, {}, kGpu}, fp8, given.view()}}, true, 514);
}

}  // namespace
}  // namespace lowmm::test
