// What quantize, dequantize, pack and unpack refuse, beyond the operand checks that they share with gemm.
#include <memory>

#include "support/owned_operand.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

class BadConversion : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    const Dims shape{2, 4, 160};
    tensors_ = {
        {GetParam(), DType::f32, shape}, {GetParam(), DType::f32, {1}}, raw_memory(GetParam(), 16384)};
    owned_ = std::make_unique<OwnedOperand>(GetParam(), format, shape);
    restore();
  }

  void TearDown() override {
    if (IsSkipped()) return;
    for (const Tensor& tensor : tensors_) EXPECT_TRUE(tensor.untouched());
    EXPECT_TRUE(owned_->elements().untouched() && owned_->scales().untouched());
  }

  // Makes the call with the fields below as the test left them, then makes them valid again.
  testing::AssertionResult refused(const std::function<void()>& call, std::string_view argument,
                                   std::string_view words, Error::Code code = Error::value) {
    const testing::AssertionResult result = refuses(call, argument, words, code);
    restore();
    return result;
  }

  Format format = Format::parse("fp8_group");
  MutableView plain;
  MutableOperand quantized;
  View one_value;
  QuantizeOptions options;
  std::span<std::byte> into;

 private:
  void restore() {
    plain = tensors_[0].view();
    quantized = owned_->operand();
    one_value = tensors_[1].view();
    options = {};
    into = tensors_[2].span();
  }

  std::vector<Tensor> tensors_;
  std::unique_ptr<OwnedOperand> owned_;
};

TEST_P(BadConversion, Quantize) {
  const auto call = [this] { quantize(plain, quantized, context_for(GetParam()), options); };
  plain.shape = {8, 160};
  EXPECT_TRUE(refused(call, "out", "must have that of source, [8, 160]"));
  plain.type = DType::e4m3;
  EXPECT_TRUE(refused(call, "source", "must be fp32, bf16 or fp16", Error::type));
  plain.data = nullptr;
  EXPECT_TRUE(refused(call, "source", "null pointer"));
  quantized.scales.shape = {4, 2};
  EXPECT_TRUE(refused(call, "out.scales", "written for a batch are [2, 4, 2]"));
  quantized.scales.strides = {8, 0, 1};
  EXPECT_TRUE(refused(call, "out.scales", "overlaps itself"));
  quantized.data.data = plain.data;
  EXPECT_TRUE(refused(call, "out", "overlaps source"));
  quantized.scales.data = quantized.data.data;
  EXPECT_TRUE(refused(call, "out.scales", "overlaps out "));
  quantized.packing = Packing{1};
  EXPECT_TRUE(refused(call, "out", "is packed"));
  EXPECT_TRUE(
      refused([this] { quantize_workspace_bytes(plain, {}); }, "format", "the formats are", Error::type));
}

TEST_P(BadConversion, QuantizeOptions) {
  const auto call = [this] { quantize(plain, quantized, context_for(GetParam()), options); };
  options = {one_value, one_value};
  EXPECT_TRUE(refused(call, "scale", "given with scale_ub"));
  options.scale_ub = plain;
  EXPECT_TRUE(refused(call, "scale_ub", "must be one value"));
  options.scale = plain;
  EXPECT_TRUE(refused(call, "scale", "needs [2, 4, 2]"));
  options.scale = quantized.scales;
  EXPECT_TRUE(refused(call, "out.scales", "overlaps scale "));
  options.scale_ub = one_value;
  options.scale_ub.type = DType::bf16;
  EXPECT_TRUE(refused(call, "scale_ub", "must be fp32", Error::type));
  options.scale_ub = one_value;
  options.scale_ub.device = GetParam() == kCpu ? kGpu : kCpu;
  EXPECT_TRUE(refused(call, "scale_ub", "one device", Error::device));
  options.scale = one_value;
  quantized = {{into.data(), DType::bf16, plain.shape, {}, GetParam()}};
  EXPECT_TRUE(refused(call, "scale", "bf16 has no scales"));
}

TEST_P(BadConversion, Dequantize) {
  const auto call = [this] { dequantize(quantized, plain, context_for(GetParam())); };
  plain.shape[2] = 128;
  EXPECT_TRUE(refused(call, "out", "must have that of source"));
  plain.type = DType::e5m2;
  EXPECT_TRUE(refused(call, "out", "must be fp32, bf16 or fp16", Error::type));
  quantized.scales.data = plain.data;
  EXPECT_TRUE(refused(call, "out", "overlaps source.scales"));
}

TEST_P(BadConversion, Pack) {
  const auto call = [this] { pack(quantized, format, into, context_for(GetParam())); };
  into = into.first(packed_bytes(quantized, format) - 1);
  EXPECT_TRUE(refused(call, "into", "but packed_bytes() is"));
  into = into.subspan(8);
  EXPECT_TRUE(refused(call, "into", "aligned to 16 bytes"));
  quantized.data.data = into.data() + 32;
  EXPECT_TRUE(refused(call, "into", "overlaps weights"));
  quantized.data.data = nullptr;
  EXPECT_TRUE(refused(call, "weights", "null pointer"));
  EXPECT_TRUE(refused([this] { pack(quantized, {DType::e4m3, 3, 5, true}, into); }, "activations",
                      "the formats are", Error::type));
  // Only the padding makes this one too large.
  const Operand thin{{nullptr, DType::bf16, {int64_t{1} << 58, 1}, {}, kGpu}};
  EXPECT_TRUE(refused([&] { packed_bytes(thin, format); }, "weights", "overflows"));
}

TEST_P(BadConversion, Unpack) {
  const Operand source = quantized;
  const auto call = [&] { unpack(source, quantized, context_for(GetParam())); };
  EXPECT_TRUE(refused(call, "plain", "overlaps packed"));
  quantized.data.shape[2] = 144;
  EXPECT_TRUE(refused(call, "plain", "must have that of packed"));
  quantized.format = Format::parse("fp8_row");
  quantized.scales.shape = {2, 4, 1};
  EXPECT_TRUE(refused(call, "plain.format", "must be that of packed, fp8_group", Error::type));
}

LOWMM_ON_EVERY_DEVICE(BadConversion);

}  // namespace
}  // namespace lowmm::test
