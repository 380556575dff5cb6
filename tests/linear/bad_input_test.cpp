// Each test spoils a valid call of linear() or rms_norm() in one way at a time.
#include <algorithm>
#include <cmath>
#include <memory>

#include "linear/expectation.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

MutableView at(const void* data, int64_t bytes, const View& like) {
  return {static_cast<std::byte*>(const_cast<void*>(data)) + bytes, like.type, like.shape, like.strides,
          like.device};
}

Device other_than(Device device) { return device == kCpu ? kGpu : kCpu; }

class BadLinear : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    rig = std::make_unique<LinearRig>(
        LinearCase{.gemm = {.kernel = "fp8_row", .m = 4, .n = 64, .k = 32, .bias_type = DType::f32},
                   .prologue = {.x_type = DType::bf16, .gain_type = DType::bf16, .input_scale = true},
                   .act = {Activation::swiglu_oai},
                   .residual = Residual::own},
        GetParam());
    expectation_ = std::make_unique<LinearExpectation>(*rig);
    workspace_ = std::make_unique<Tensor>(raw_memory(GetParam(), linear_workspace_bytes(rig->linear())));
    restore();
  }

  // No refused call wrote anything, and the device still works.
  void TearDown() override {
    if (IsSkipped()) return;
    EXPECT_TRUE(rig->out().untouched() && workspace_->untouched());
    EXPECT_TRUE(expectation_->met_under(nullptr));
  }

  // Calls with `call`, `context` and `plan` as the test left them, then makes them valid again.
  testing::AssertionResult refused(std::string_view argument, std::string_view words,
                                   Error::Code code = Error::value) {
    const testing::AssertionResult result =
        refuses([&] { linear(call, context, plan); }, argument, words, code);
    restore();
    return result;
  }

  std::unique_ptr<LinearRig> rig;
  Linear call;
  Context context;
  const Plan* plan = nullptr;

 private:
  void restore() {
    call = rig->linear();
    context = {rig->context().stream, workspace_->span()};
    plan = nullptr;
  }

  std::unique_ptr<LinearExpectation> expectation_;
  std::unique_ptr<Tensor> workspace_;
};

TEST_P(BadLinear, Shapes) {
  call.options.norm.weight.shape = {31};
  EXPECT_TRUE(refused("norm.weight", "[31], but must be [K], with K = 32"));
  call.options.norm.weight.shape = {1, 32};
  EXPECT_TRUE(refused("norm.weight", "[1, 32]"));
  call.options.residual.shape = {4, 64};
  EXPECT_TRUE(refused("residual", "[4, 64], but must have that of out, [4, 32]"));
  call.options.residual.shape = {32};
  EXPECT_TRUE(refused("residual", "[32]"));
  call.w.data.shape[0] = call.w.scales.shape[0] = 63;
  EXPECT_TRUE(refused("w", "63 rows, but swiglu_oai needs an even number"));
  call.out.shape = {4, 64};
  EXPECT_TRUE(refused("out", "give [4, 32] under a gated activation"));
  call.x.data.shape = {4, 16};
  EXPECT_TRUE(refused("w", "(K) must be equal"));
  call.x.data.shape = {1, 4, 32};
  EXPECT_TRUE(refused("x", "[M, K]"));
  call.options.bias.shape = {32};
  EXPECT_TRUE(refused("bias", "N = 64"));
  call.options.input_scale.shape = {4};
  EXPECT_TRUE(refused("input_scale", "one value"));
}

TEST_P(BadLinear, TypesAndDevices) {
  for (const auto& [view, name] : {std::pair{&call.options.norm.weight, "norm.weight"},
                                   {&call.options.residual, "residual"},
                                   {&call.options.bias, "bias"},
                                   {&call.options.input_scale, "input_scale"}}) {
    view->type = DType::i8;
    EXPECT_TRUE(refused(name, "fp32", Error::type));
    view->type = DType::none;
    EXPECT_TRUE(refused(name, "has data but no type", Error::type));
    view->device = other_than(GetParam());
    EXPECT_TRUE(refused(name, "one device", Error::device));
    view->data = nullptr;
    EXPECT_TRUE(refused(name, "null pointer"));
  }
}

TEST_P(BadLinear, Settings) {
  for (const float eps : {-1.0F, NAN, INFINITY}) {
    call.options.norm.eps = eps;
    EXPECT_TRUE(refused("norm.eps", "finite and not negative"));
  }
  call.options.norm.offset = NAN;
  EXPECT_TRUE(refused("norm.offset", "finite"));
  call.options.act.kind = static_cast<Activation::Kind>(activation_names().size());
  EXPECT_TRUE(refused("act", "must be one of none, silu"));
  call.options.act = {.kind = Activation::silu, .interleaved = true};
  EXPECT_TRUE(refused("interleaved", "silu has no gate"));
  for (const float limit : {0.0F, NAN}) {
    call.options.act.limit = limit;
    EXPECT_TRUE(refused("limit", "positive"));
  }
  call.options.act.alpha = INFINITY;
  EXPECT_TRUE(refused("alpha", "finite"));
}

TEST_P(BadLinear, StepsThatDoNotSuitTheFormat) {
  call.options.activations = {};
  EXPECT_TRUE(refused("input_scale", "x is not being quantized"));
  call.options.activations = Format::parse("mxfp8");
  EXPECT_TRUE(refused("input_scale", "mxfp8 always searches"));
  const OwnedOperand quantized(GetParam(), Format::parse("fp8_tensor"), {4, 32});
  call.x = quantized.operand();
  EXPECT_TRUE(refused("norm", "x is quantized already"));
  call.x = quantized.operand();
  call.options.norm = {};
  EXPECT_TRUE(refused("activations", "x is quantized already, to fp8_tensor"));
}

TEST_P(BadLinear, Overlap) {
  // Other CTAs still read x while one writes.
  call.out = at(call.x.data.data, 0, call.out);
  EXPECT_TRUE(refused("out", "overlaps x "));
  call.out = at(call.x.data.data, 0, call.out);
  call.options.residual = call.x.data;
  EXPECT_TRUE(refused("out", "overlaps x "));
  call.options.residual = at(call.out.data, 16, call.out);
  EXPECT_TRUE(refused("out", "overlaps residual "));
  call.options.residual = call.out;
  call.options.residual.strides = {1, 4};
  EXPECT_TRUE(refused("out", "overlaps residual "));
  call.options.residual = call.out;
  call.options.residual.type = DType::f32;
  EXPECT_TRUE(refused("out", "overlaps residual "));
  for (const auto& [view, name] : {std::pair{&call.options.norm.weight, "norm.weight"},
                                   {&call.options.bias, "bias"},
                                   {&call.options.input_scale, "input_scale"}}) {
    view->data = call.out.data;
    EXPECT_TRUE(refused("out", std::string("overlaps ") + name));
  }
  call.options.residual.data = context.workspace.data();
  EXPECT_TRUE(refused("workspace", "overlaps residual "));
  call.out.strides = {0, 1};
  EXPECT_TRUE(refused("out", "overlaps itself"));
}

TEST_P(BadLinear, PlansAndWorkspace) {
  const Plan general = linear_plan(call, "prologue=separate epilogue=separate");
  plan = &general;
  context.workspace = context.workspace.first(general.workspace_bytes() - 1);
  EXPECT_TRUE(refused("workspace", "linear_workspace_bytes()", Error::workspace));
  plan = &general;
  call.options.norm = {};
  EXPECT_TRUE(refused("plan", "other formats, strides, alignment or options"));
  EXPECT_TRUE(refuses([&] { linear_plan(call, "prologue=later"); }, "plan", "prologue=later"));
}

LOWMM_ON_EVERY_DEVICE(BadLinear);

TEST(Activations, ParseTheirOwnNames) {
  for (const std::string_view name : activation_names()) EXPECT_EQ(Activation::parse(name).name(), name);
  EXPECT_TRUE(refuses([] { Activation::parse("swish"); }, "act", "'swish', but must be one of none, silu"));
}

using BadRmsNorm = DeviceTest;

TEST_P(BadRmsNorm, IsRefusedBeforeAnythingIsWritten) {
  struct Call {
    View x;
    RmsNorm norm;
    MutableOperand out;
    Context context;
    NormOptions options;
  };
  const auto matrix = [] { return Tensor(GetParam(), DType::bf16, {4, 32}); };
  const Tensor x = matrix();
  const Tensor residual = matrix();
  const Tensor sum = matrix();
  const Tensor gain(GetParam(), DType::bf16, {32});
  const OwnedOperand out(GetParam(), Format::parse("fp8_tensor"), {4, 32});
  const Tensor workspace = raw_memory(GetParam(), rms_norm_workspace_bytes(x.view(), out.operand().format));
  const Call valid{x.view(),
                   {gain.view()},
                   out.operand(),
                   {context_for(GetParam()).stream, workspace.span()},
                   {residual.view(), sum.view()}};
  Call call = valid;
  const auto refused = [&](std::string_view argument, std::string_view words,
                           Error::Code code = Error::value) {
    const Call bad = std::exchange(call, valid);
    return refuses([&] { rms_norm(bad.x, bad.norm, bad.out, bad.context, bad.options); }, argument, words,
                   code);
  };

  call.norm = {};
  EXPECT_TRUE(refused("norm.weight", "is left out"));
  call.norm.weight.shape = {16};
  EXPECT_TRUE(refused("norm.weight", "K = 32"));
  call.x.shape = {128};
  EXPECT_TRUE(refused("x", "[M, K]"));
  call.out.data.shape = {3, 32};
  EXPECT_TRUE(refused("out", "that of x"));
  call.options.residual.shape = {1, 32};
  EXPECT_TRUE(refused("residual", "that of x"));
  call.options.sum.shape = {4, 16};
  EXPECT_TRUE(refused("sum", "that of x"));
  call.options.residual = {};
  EXPECT_TRUE(refused("sum", "there is no residual"));
  call.options.sum.type = DType::f16;
  EXPECT_TRUE(refused("sum", "that of residual", Error::type));
  call.options.sum.device = other_than(GetParam());
  EXPECT_TRUE(refused("sum", "one device", Error::device));
  call.out = {at(x.view().data, 16, x.view())};
  EXPECT_TRUE(refused("out", "overlaps x "));
  call.out.data.data = x.view().data;
  EXPECT_TRUE(refused("out", "overlaps x "));
  call.options.sum = at(residual.view().data, 16, sum.view());
  EXPECT_TRUE(refused("sum", "overlaps residual "));
  call.out = {sum.view()};
  EXPECT_TRUE(refused("sum", "overlaps out "));
  call.context.workspace = call.context.workspace.subspan(1);
  EXPECT_TRUE(refused("workspace", "rms_norm_workspace_bytes()", Error::workspace));

  for (const Tensor* tensor : {&x, &residual, &sum, &workspace, &out.elements(), &out.scales()})
    EXPECT_TRUE(tensor->untouched());
}

LOWMM_ON_EVERY_DEVICE(BadRmsNorm);

}  // namespace
}  // namespace lowmm::test
