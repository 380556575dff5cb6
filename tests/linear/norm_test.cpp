// rms_norm() against FP64.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "linear/prologue.hpp"
#include "reference/reference.hpp"
#include "support/call.hpp"
#include "support/random.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

// Where the sum of x and the residual goes.
enum class Sum : uint8_t { nowhere, own, residual, x };

struct NormCase {
  std::string format = "bf16";
  int64_t m = 3;
  int64_t k = 264;
  PrologueCase prologue{DType::bf16, DType::bf16};
  DType residual_type = DType::none;
  Sum sum = Sum::nowhere;
  bool in_place = false;
  int cap = 0;
  Layout x = kAlignedRows;
  Layout out = kAlignedRows;
  Layout residual = kAlignedRows;  // and the sum's
};

std::string text(const NormCase& problem) {
  constexpr std::array kSums{"", " sum", " sum=residual", " sum=x"};
  return fmt::format("{} {}x{}{} residual={}{}{} cap={}{}{}{}", problem.format, problem.m, problem.k,
                     text(problem.prologue), name(problem.residual_type),
                     kSums.at(static_cast<int>(problem.sum)), problem.in_place ? " in_place" : "",
                     problem.cap, text("x", problem.x), text("out", problem.out),
                     text("residual", problem.residual));
}

NormCase drawn(Random& random, std::string_view format, int64_t m, int64_t k) {
  const DType type = random.pick({DType::bf16, DType::f16});
  const bool adds = random.one_in(2);
  return {.format = std::string(format),
          .m = m,
          .k = k,
          .prologue = {type, type, random.pick({0.0F, 1.0F}), random.pick({1e-6F, 0.25F})},
          .residual_type = adds ? type : DType::none,
          .sum = adds ? random.pick({Sum::nowhere, Sum::own, Sum::residual, Sum::x}) : Sum::nowhere};
}

testing::AssertionResult is_close(const OwnedOperand& out, const Tokens& expected) {
  const Format format = out.operand().format;
  const double relative = 0x1p-18 + (format.scaled ? 0 : 1.01 * unit_roundoff(format.element));
  // Half of FP16's smallest step, or the rounding of an offset that cancels a code.
  const double absolute = format.offset ? 0x1p-16 : 0x1p-25;
  const std::vector<float> actual = out.values();
  Mismatches wrong(out.elements().columns());
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    const double error = std::abs(actual[i] - expected.values[i]) - expected.leeway[i];
    if (std::isnan(error) || error > relative * std::abs(expected.values[i]) + absolute)
      wrong.add(i, actual[i], expected.values[i]);
  }
  return wrong.result(actual.size());
}

class NormRig {
 public:
  NormRig(const NormCase& problem, Device device)
      : problem_(problem),
        format_(Format::parse(problem.format)),
        prologue_(problem.prologue, device, format_, problem.k),
        x_(device, {problem.prologue.x_type}, {problem.m, problem.k}, {problem.x}),
        residual_(device, problem.residual_type, {adds() ? problem.m : 0, problem.k}, problem.residual),
        sum_(problem.sum == Sum::own
                 ? Tensor(device, problem.residual_type, {problem.m, problem.k}, problem.residual)
             : problem.sum == Sum::x ? x_.elements()
                                     : residual_),
        out_(problem.in_place ? x_ : OwnedOperand(device, format_, {problem.m, problem.k}, {problem.out})) {}

  testing::AssertionResult is_right() const {
    const std::vector<float> sum = fill();
    call();
    if (testing::AssertionResult result = is_close(out_, prologue_.tokens_of(sum)); !result) return result;
    if (problem_.sum != Sum::nowhere) {
      if (testing::AssertionResult result = same_values(sum_.values(), sum, problem_.k); !result)
        return result << " in the sum";
    }
    std::vector<const Tensor*> written = out_.parts();
    written.push_back(&sum_);
    std::vector<Bytes> images;
    for (const Tensor* tensor : written) {
      if (!tensor->only_elements_written(images.emplace_back(tensor->image())))
        return testing::AssertionFailure() << "a write beside an output";
    }
    fill();
    call();
    if (!std::ranges::equal(written, images, {}, &Tensor::image))
      return testing::AssertionFailure() << "a second run gives other bits";
    return testing::AssertionSuccess();
  }

 private:
  bool adds() const { return problem_.residual_type != DType::none; }

  // Returns the sum that the norm takes.
  std::vector<float> fill() const {
    x_.fill({token_values(problem_.prologue.values, problem_.k, problem_.k)});
    residual_.fill(token_values(Values::zero_rows, problem_.k, problem_.k + 1));
    std::vector<float> sum = x_.values();
    const std::vector<float> residual = residual_.values();
    for (size_t i = 0; i < residual.size(); ++i) {
      sum[i] += residual[i];
      if (problem_.residual_type != DType::f32)
        sum[i] = static_cast<float>(reference::rounded(sum[i], problem_.residual_type));
    }
    return sum;
  }

  void call() const {
    const View x = x_.elements().view();
    const NormOptions options{adds() ? View(residual_.view()) : View{},
                              problem_.sum == Sum::nowhere ? MutableView{} : sum_.view(),
                              prologue_.input_scale()};
    with_workspace(
        x.device, context_for(x.device, problem_.cap), rms_norm_workspace_bytes(x, format_),
        [&](const Context& context) { rms_norm(x, prologue_.norm(), out_.operand(), context, options); });
  }

  NormCase problem_;
  Format format_;
  PrologueRig prologue_;
  OwnedOperand x_;
  Tensor residual_;
  Tensor sum_;
  OwnedOperand out_;
};

class RmsNormCases : public DeviceTest {
 protected:
  static void check(const NormCase& problem) {
    if (failed_enough()) return;
    EXPECT_TRUE(labelled(text(problem), [&] { return NormRig(problem, GetParam()).is_right(); }));
  }

  Random random{1};
};

// One for each way of finding scales.
constexpr std::array kMainFormats{"bf16", "fp8_row", "fp8_group", "int8_row", "mxfp8", "nvfp4"};

TEST_P(RmsNormCases, Formats) {
  for (const NamedFormat& format : formats()) {
    for (const int64_t k : {288, 163}) {
      NormCase problem = drawn(random, format.name, 5, k);
      if (k % 8 != 0) problem.x = problem.out = problem.residual = {};
      check(problem);
      problem.prologue.input_scale = true;
      if (takes_input_scale(format.format)) check(problem);
    }
  }
}

// A GPU keeps rows of up to 16384 in registers, and reads longer ones again.
TEST_P(RmsNormCases, Sizes) {
  for (const char* format : kMainFormats) {
    for (const auto& [m, k] :
         {std::pair{1, 1}, {2, 7}, {300, 24}, {3, 4104}, {1, 16384}, {2, 16392}, {1, 16391}}) {
      NormCase problem = drawn(random, format, m, k);
      problem.prologue.input_scale = problem.format == "nvfp4";
      problem.cap = m % 2 == 0 ? 1 : 0;
      if (k % 8 != 0) problem.x = {.offset = 1};
      check(problem);
    }
  }
}

TEST_P(RmsNormCases, Types) {
  for (const DType x_type : {DType::bf16, DType::f16, DType::f32}) {
    for (const DType gain_type : {DType::bf16, DType::f16, DType::f32}) {
      for (const DType residual_type : {DType::bf16, DType::f16, DType::f32}) {
        check({.format = random.pick({"bf16", "fp16", "fp32", "fp8_row", "int8_row"}),
               .prologue = {x_type, gain_type},
               .residual_type = residual_type,
               .sum = Sum::own});
      }
    }
  }
}

TEST_P(RmsNormCases, Layouts) {
  for (const Layout& layout : {Layout{.offset = 1},
                               {.offset = 16, .pad = 16},
                               {.pad = 1},
                               {.step = 2},
                               {.transposed = true},
                               {.exact = true}}) {
    for (const char* format : {"fp16", "fp8_row", "int8_row"}) {
      for (const auto part : {&NormCase::x, &NormCase::out, &NormCase::residual}) {
        NormCase problem{.format = format, .residual_type = DType::bf16, .sum = Sum::own};
        problem.*part = layout;
        check(problem);
      }
      check(
          {.format = format, .prologue = {.x_type = DType::bf16, .gain_type = DType::bf16, .gain = layout}});
    }
  }
}

TEST_P(RmsNormCases, InPlace) {
  for (const int64_t k : {264, 163, 16392}) {
    check({.m = 2, .k = k, .in_place = true});
    check({.m = 2, .k = k, .residual_type = DType::bf16, .sum = Sum::residual, .in_place = true});
    check({.format = "fp8_row", .m = 2, .k = k, .residual_type = DType::bf16, .sum = Sum::x});
    check({.format = "fp8_tensor", .m = 2, .k = k, .residual_type = DType::bf16, .sum = Sum::residual});
  }
}

TEST_P(RmsNormCases, ZeroRowsAndOutliers) {
  for (const Values values : {Values::zero_rows, Values::outliers}) {
    for (const char* format : {"fp16", "fp8_row", "fp8_group", "fp8_tensor", "int8_row", "mxfp8"}) {
      for (const DType residual_type : {DType::none, DType::f16}) {
        check({.format = format,
               .m = 4,
               .prologue = {.x_type = DType::f16, .gain_type = DType::f16, .values = values},
               .residual_type = residual_type});
      }
    }
  }
}

TEST_P(RmsNormCases, EmptyRowsWriteNothing) {
  for (const Dims& shape : {Dims{0, 64}, Dims{3, 0}}) {
    const Tensor x(GetParam(), DType::bf16, shape);
    const Tensor gain(GetParam(), DType::bf16, {shape[1]});
    const OwnedOperand out(GetParam(), Format::parse("fp8_row"), shape);
    EXPECT_EQ(rms_norm_workspace_bytes(x.view(), out.operand().format), 0U);
    rms_norm(x.view(), {gain.view()}, out.operand(), context_for(GetParam()));
    EXPECT_TRUE(std::ranges::all_of(out.parts(), &Tensor::untouched));
  }
}

// On a GPU the norm's kernel also quantizes such rows by itself.
TEST_P(RmsNormCases, LongInt8RowsWithoutANorm) {
  for (const auto& [k, layout] :
       {std::pair{8200, Layout{}}, {28672, {}}, {8201, {.offset = 1}}, {16391, {.step = 2}}}) {
    const Tensor x(GetParam(), random.pick({DType::bf16, DType::f16, DType::f32}), {2, k}, layout);
    x.fill(token_values(Values::normal, k, k));
    const OwnedOperand out(GetParam(), Format::parse("int8_row"), {2, k});
    ASSERT_TRUE(quantize_guarded(x.view(), out.operand()));
    std::vector<float> codes = x.values();
    std::vector<float> scales;
    for (auto row = codes.begin(); row != codes.end(); row += k) {
      const auto [least, most] = std::minmax_element(row, row + k);
      const float scale = scales.emplace_back(std::max(-*least, *most) / 127);
      std::transform(row, row + k, row, [scale](float value) { return std::nearbyint(value / scale); });
    }
    EXPECT_TRUE(same_values(out.scales().values(), scales, 1)) << "K = " << k;
    EXPECT_TRUE(same_values(out.elements().values(), codes, k)) << "K = " << k;
    EXPECT_TRUE(std::ranges::all_of(out.parts(), &Tensor::guards_intact)) << "K = " << k;
  }
}

LOWMM_ON_EVERY_DEVICE(RmsNormCases);

}  // namespace
}  // namespace lowmm::test
