// Inputs of the kinds that have broken other libraries, whose right results need no reference.
#include <cmath>
#include <limits>

#include "gemm/rig.hpp"
#include "support/nearest_code.hpp"
#include "support/skinny.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kMoreRows = 64;  // brings a problem within reach of the kernels for large M

std::vector<float> values_of(const Pattern& pattern, int64_t rows, int64_t columns) {
  std::vector<float> values(rows * columns);
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = pattern(i / columns, i % columns);
  return values;
}

// The kernel that pairs this activation format with weights that every back end takes.
std::string kernel_for(const NamedFormat& format) {
  return format.name == "fp8_group" ? "fp8_group:fp8_block" : std::string(format.name);
}

class KnownAnswer : public BackendTest {
 protected:
  struct Answer {
    Pattern values;
    double tolerance = 0;
    bool every_plan = false;
  };

  void TearDown() override {
    if (!IsSkipped() && must_run_) {
      EXPECT_GT(runs_, 0) << GetParam().name << " took no form of this case";
    }
  }

  void excuse() { must_run_ = false; }  // for a case that does without expect()

  // For a case whose tokens all have formats that the skinny kernels lack.
  void excuse_skinny() { must_run_ = !is_skinny(GetParam()); }

  // Runs the problem as it stands, and in the forms that the more restrictive back ends take.
  void expect(GemmCase problem, const Answer& answer, const Contents& a = {}, const Contents& w = {}) {
    problem.out_type = DType::f32;
    expect(Rig(problem, device(), a, w), answer);
    problem.a.multiple = 16;
    problem.packed = true;
    if (!quick() || is_skinny(GetParam())) expect(Rig(problem, device(), a, w), answer);
    problem.m += kMoreRows;
    expect(Rig(problem, device(), a, w), answer);
    // Operands are converted only for many tokens.
    if (device() != kGpu || !Kernel::parse(problem.kernel).w.scaled || problem.n * problem.k > 1 << 16)
      return;
    problem.m += 128;
    expect(Rig(problem, device(), a, w), answer);
  }

  void expect(const Rig& rig, const Answer& answer) {
    const Tensor& out = rig.out();
    const std::vector<float> expected = values_of(answer.values, out.rows(), out.columns());
    for (const Plan& plan : rig.plans(GetParam().name)) {
      if (failed_enough()) return;
      SCOPED_TRACE(text(rig.problem()) + " | " + plan.describe());
      const Bytes image = rig.run(&plan);
      ++runs_;
      ASSERT_TRUE(same_values(out.values(image), expected, out.columns(), answer.tolerance));
      ASSERT_TRUE(out.only_elements_written(image));
      if (!answer.every_plan || quick()) return;
    }
  }

  // Quantizes `source` into A, in each format, and multiplies by ones.
  void expect_quantized(const Pattern& source, const std::function<void(const Rig&)>& check) {
    for (const NamedFormat& format : formats()) {
      for (const int64_t m : {int64_t{2}, 2 + kMoreRows}) {
        const Rig rig({kernel_for(format), m, 16, 128, 0, Shared::nothing, DType::f32}, device(), {}, {});
        const Tensor plain(device(), DType::bf16, {m, 128});
        plain.fill(source);
        ASSERT_TRUE(quantize_guarded(plain.view(), rig.a().operand()));
        check(rig);
      }
    }
  }

 private:
  int runs_ = 0;
  bool must_run_ = true;
};

TEST_P(KnownAnswer, OddSizes) {
  expect({"fp8_tensor", 2, 15, 17}, {constant(17)});
  expect({"fp8_row", 2, 15, 17}, {constant(17)});
  for (const int64_t k : {2880, 4304, 10944}) {
    for (const char* kernel : {"bf16", "fp8_row", "fp8_group:fp8_block"}) {
      expect({kernel, 2, 15, k}, {constant(static_cast<float>(k))});
    }
  }
  if (!quick()) expect({"fp8_row", 2, 50257, 16}, {constant(16)});
}

TEST_P(KnownAnswer, EverySmallM) {
  const int64_t k = is_skinny(GetParam()) ? 24 : 17;  // it takes only multiples of 8
  for (const NamedFormat& format : formats()) {
    for (int64_t m = 1; m <= 17; m += quick() ? 16 : 1)
      expect({kernel_for(format), m, 15, k}, {constant(static_cast<float>(k))});
  }
}

TEST_P(KnownAnswer, ShortEdgeBlock) {
  expect({is_skinny(GetParam()) ? "fp8_row:fp8_block" : "fp8_block", 2, 192, 128},
         {.values = [](int64_t /*row*/, int64_t column) { return column < 128 ? 128.0F : 256.0F; },
          .every_plan = true},
         {}, {.scales = [](int64_t row, int64_t /*column*/) { return static_cast<float>(row + 1); }});
}

TEST_P(KnownAnswer, ScalesAlongK) {
  const Contents rising{
      .scales = [](int64_t /*row*/, int64_t column) { return static_cast<float>(column + 1); }};
  for (const bool fast_accum : {false, true}) {
    expect({.kernel = "fp8_block", .m = 2, .n = 16, .k = 256, .fast_accum = fast_accum},
           {.values = constant(384), .every_plan = true}, {}, rising);
  }
  // A short last scale group, in the other operand.
  expect({"fp8_group:fp8_block", 2, 16, 160}, {.values = constant(192), .every_plan = true}, rising);
}

TEST_P(KnownAnswer, SmallTermsSurviveALargeOne) {
  const Contents spike{[](int64_t /*row*/, int64_t column) { return column == 0 ? 256.0F : 1.0F; }};
  for (const char* kernel : {"fp8_tensor", "fp8_row", "fp8_block"}) {
    expect({kernel, 2, 16, 4096}, {constant(69631), 0.003, true}, spike, spike);
  }
}

TEST_P(KnownAnswer, RowPitch) {
  constexpr Layout kLeftHalf{.pad = 32};
  for (const char* kernel : {"bf16", "fp8_row"}) {
    expect({.kernel = kernel, .m = 2, .n = 32, .k = 32, .a = kLeftHalf, .w = kLeftHalf, .out = kLeftHalf},
           {constant(32)});
  }
}

TEST_P(KnownAnswer, MisalignedBase) {
  for (const int64_t m : {1, 16}) {
    expect({.kernel = "fp8_tensor", .m = m, .n = 16, .k = 16, .w = {.offset = 1}}, {constant(16)});
  }
}

TEST_P(KnownAnswer, BuffersOfExactSize) {
  constexpr Layout kExact{.exact = true};
  const int64_t k = is_skinny(GetParam()) ? 128 : 32;  // it takes plain weights only in whole tiles
  for (const NamedFormat& format : formats()) {
    for (const int64_t m : {1, 257}) {
      GemmCase problem{kernel_for(format), m, 16, k};
      problem.a = problem.w = problem.out = problem.factors = kExact;
      expect(Rig(problem, device(), {}, {}), {constant(static_cast<float>(k))});
    }
  }
}

TEST_P(KnownAnswer, ZeroRows) {
  expect_quantized([](int64_t row, int64_t /*column*/) { return row == 0 ? 0.0F : 1.0F; },
                   [this](const Rig& rig) {
                     for (const float scale : rig.a().scales().values()) EXPECT_TRUE(std::isfinite(scale));
                     expect(rig,
                            {[](int64_t row, int64_t /*column*/) { return row == 0 ? 0.0F : 128.0F; }, 1e-3});
                   });
}

TEST_P(KnownAnswer, NanReachesOnlyTheRowsOfItsBlock) {
  expect_quantized(
      [](int64_t row, int64_t column) { return row == 1 && column == 77 ? kNan : 1.0F; },
      [this](const Rig& rig) {
        const Format format = rig.a().operand().format;
        const bool own_rows = !format.scaled || format.block_rows == 1;
        expect(rig,
               {[=](int64_t row, int64_t /*column*/) { return own_rows && row != 1 ? 128.0F : kNan; }, 1e-3});
      });
}

LOWMM_ON_BACKENDS(KnownAnswer, backends());

class NarrowAnswer : public KnownAnswer {};

Pattern by_column(float first, float others) {
  return [=](int64_t /*row*/, int64_t column) { return column == 0 ? first : others; };
}

TEST_P(NarrowAnswer, ShortLastGroup) {
  const Contents rising{.scales = by_column(1, 2)};
  for (const char* kernel : {"bf16:int4_g128", "fp32:int4_g128", "fp8_row:int4_g128"})
    expect({kernel, 2, 16, 160}, {.values = constant(192), .every_plan = true}, {}, rising);
  // Only the elements that are there get the offset.
  expect({"bf16:int4z_g128", 2, 16, 161}, {.values = constant(161 + 33 * 2), .every_plan = true}, {},
         {.offsets = by_column(0, 2)});
  expect({"int4z_g32", 2, 16, 33}, {constant(33 * 2 * 3)}, {.offsets = constant(1)},
         {.offsets = constant(2)});
}

// As AWQ loads them: FP16 scales, and FP32 offsets that are whole multiples of those. One that is not, or a
// scale of zero, takes its rows back to the general way.
TEST_P(NarrowAnswer, WholeZeroPoints) {
  const Pattern code = [](int64_t row, int64_t column) {
    return static_cast<float>((row + column) % 16 - 8);
  };
  const Pattern scale = [](int64_t row, int64_t group) {
    return static_cast<float>((row + group) % 3 + 1) / 4;
  };
  for (const auto& [odd_scale, odd_offset] :
       {std::pair{0.5F, 4.0F}, {0.5F, 0.25F}, {0.5F, 20.0F}, {0.0F, 1.0F}}) {
    const auto is_odd = [](int64_t row, int64_t group) { return row == 25 && group == 1; };
    const Pattern scales = [&, own = odd_scale](int64_t row, int64_t group) {
      return is_odd(row, group) ? own : scale(row, group);
    };
    const Pattern offsets = [&, own = odd_offset](int64_t row, int64_t group) {
      return is_odd(row, group) ? own : scale(row, group) * static_cast<float>(8 - (row + 5 * group) % 17);
    };
    const Pattern token = [](int64_t row, int64_t column) { return static_cast<float>((row + column) % 5); };
    const Pattern products = [&](int64_t m, int64_t n) {
      float sum = 0;
      for (int64_t k = 0; k < 384; ++k)
        sum += token(m, k) * (code(n, k) * scales(n, k / 128) + offsets(n, k / 128));
      return sum;
    };
    for (const char* kernel : {"bf16:int4z_g128", "fp16:int4z_g128"}) {
      for (const int64_t m : {3, 16}) {
        expect({.kernel = kernel, .m = m, .n = 48, .k = 384, .scale_types = {DType::f16, true}},
               {.values = products, .every_plan = m == 16}, {token}, {code, scales, offsets});
      }
    }
  }
}

// A BF16 loop takes scales below 2 by a shorter way, and must leave it where one row's group has another.
TEST_P(NarrowAnswer, SmallAndLargeInt4Scales) {
  const Pattern code = [](int64_t row, int64_t k) { return static_cast<float>((row + 3 * k) % 16 - 8); };
  const Pattern token = [](int64_t row, int64_t k) { return static_cast<float>((row + k) % 3); };
  for (const float large : {1.5F, 2.0F, -64.0F}) {
    const Pattern scales = [=](int64_t row, int64_t group) {
      if (row == 70 || row == 79) return row == 70 ? 0x1p110F : 0x1p-110F;
      return row == 9 && group == 2 ? large : 0.25F * static_cast<float>(1 + (row + group) % 4);
    };
    const Pattern products = [&](int64_t m, int64_t n) {
      float sum = 0;
      for (int64_t k = 0; k < 512; ++k) sum += token(m, k) * code(n, k) * scales(n, k / 128);
      return sum;
    };
    expect({.kernel = "bf16:int4_g128", .m = 5, .n = 144, .k = 512, .scale_types = {DType::bf16}},
           {.values = products, .every_plan = large == 2}, {token}, {code, scales});
  }
}

TEST_P(NarrowAnswer, EveryElementCode) {
  for (const char* kernel :
       {"bf16:int4_g128", "fp16:int4z_g32", "bf16:mxfp4", "fp16:nvfp4", "bf16:int8_row", "fp16:int8_row",
        "fp32:int4_g128", "fp8_row:int4_g128", "fp8_row:mxfp4", "int8_row", "mxfp8", "mxfp4", "nvfp4"}) {
    const DType type = Kernel::parse(kernel).w.element;
    const int64_t codes = int64_t{1} << bit_width(type);
    const auto value = [=](int64_t code) { return static_cast<float>(decoded(type, code % codes)); };
    // Each code, at each place of a 32-bit word.
    expect({kernel, 2, 8 * codes, 32}, {[=](int64_t /*row*/, int64_t column) { return value(column); }}, {},
           {[=](int64_t row, int64_t column) { return column == row / codes ? value(row) : 0; }});
  }
}

TEST_P(NarrowAnswer, ANanScaleReachesOnlyItsColumn) {
  const Pattern values = [](int64_t /*row*/, int64_t column) { return column == 3 ? kNan : 256.0F; };
  const Pattern scales = [](int64_t row, int64_t block) { return row == 3 && block == 1 ? kNan : 1.0F; };
  for (const char* kernel : {"bf16:int8_g32", "bf16:int4_g128"})
    expect({kernel, 2, 16, 256}, {.values = values, .every_plan = true}, {}, {.scales = scales});
}

TEST_P(NarrowAnswer, EveryScaleCode) {
  for (const char* kernel : {"bf16:mxfp4", "bf16:nvfp4", "fp16:nvfp4", "mxfp8", "mxfp4", "nvfp4"}) {
    const DType type = Kernel::parse(kernel).w.narrow_scale;
    const auto value = [=](int64_t code) { return static_cast<float>(decoded(type, code)); };
    expect({kernel, 2, 256, 16}, {[=](int64_t /*row*/, int64_t column) { return value(column); }}, {},
           {by_column(1, 0), [=](int64_t row, int64_t /*column*/) { return value(row); }});
  }
}

// No dequantized operand fits FP32 here, but the result does.
TEST_P(NarrowAnswer, ExtremeScalesCancel) {
  excuse_skinny();
  for (const char* kernel : {"mxfp8", "mxfp4"}) {
    for (const bool fast_accum : {false, true}) {
      expect({.kernel = kernel, .m = 2, .n = 16, .k = 64, .fast_accum = fast_accum},
             {.values = constant(64 * 6 * 1.5F), .every_plan = true},
             {constant(6), by_column(0x1p127F, 0x1p-127F)}, {constant(1.5F), by_column(0x1p-127F, 0x1p127F)});
    }
  }
  expect({"nvfp4", 2, 16, 32}, {constant(32 * 36 * 448 * 0x1p-9F)},
         {constant(6), by_column(448, 0x1p-9F), {}, constant(0x1p120F)},
         {constant(6), by_column(0x1p-9F, 448), {}, constant(0x1p-120F)});
}

// A block's scale may not be folded into elements that cannot hold it.
TEST_P(NarrowAnswer, ScalesFarApart) {
  const Contents second_block{[](int64_t /*row*/, int64_t column) { return column < 32 ? 0.0F : 1.0F; }};
  for (const char* kernel : {"mxfp8", "mxfp4", "bf16:mxfp4"}) {
    expect({.kernel = kernel, .m = 2, .n = 16, .k = 64, .fast_accum = true},
           {.values = constant(0x1p-35F), .every_plan = true}, second_block,
           {.scales = by_column(0x1p40F, 0x1p-40F)});
  }
  // On both sides of what E5M2 holds in a stage, and in a row.
  for (const int shift : {16, 17, 28, 29}) {
    expect({"fp8_row:mxfp4", 2, 16, 64}, {.values = constant(32 * 1.5F), .every_plan = true}, second_block,
           {constant(1.5F), by_column(std::ldexp(1.0F, shift), 1)});
  }
}

// The last tile lacks an atom, whose place in shared memory still holds the scales of an earlier one.
TEST_P(NarrowAnswer, OtherTilesScalesChangeNoBit) {
  excuse();
  constexpr int64_t kEarlier = 2048;
  const GemmCase problem{.kernel = "fp8_group:mxfp4",
                         .m = 40,
                         .n = kEarlier + 112,
                         .k = 128,
                         .out_type = DType::f32,
                         .packed = true,
                         .cap = 1,
                         .a = kAlignedRows};
  const Kernel kernel = Kernel::parse(problem.kernel);
  const auto weights = [&](float earlier) {
    Contents contents = random_contents(kernel.w, 2);
    contents.scales = [=](int64_t row, int64_t block) { return row < kEarlier && block == 0 ? earlier : 1; };
    return contents;
  };
  const Rig first(problem, device(), random_contents(kernel.a, 1), weights(1));
  const Rig second(problem, device(), random_contents(kernel.a, 1), weights(0x1p30F));
  for (const Plan& plan : first.plans(GetParam().name)) {
    const std::vector<float> expected = first.out().values(first.run(&plan));
    const std::vector<float> actual = second.out().values(second.run(&plan));
    for (int64_t i = 0; i < std::ssize(actual); ++i) {
      if (i % problem.n < kEarlier) continue;
      ASSERT_EQ(actual[i], expected[i]) << plan.describe();
    }
    if (quick() || device() != kGpu) return;
  }
}

// MXFP4 has a faster dequantization for small scales, which must hand over wherever one row has a large one.
TEST_P(NarrowAnswer, OneLargeScaleAnywhereAlongK) {
  const auto has_one = [](int64_t row) { return row % 67 == 21; };
  const Contents weights{.scales = [=](int64_t row, int64_t column) {
    return has_one(row) && column == row / 67 * 7 ? 1024 : 0.125F;
  }};
  const Pattern sums = [=](int64_t /*row*/, int64_t column) {
    return has_one(column) ? 31 * 4 + 32 * 1024.0F : 32 * 4;
  };
  for (const char* kernel : {"bf16:mxfp4", "mxfp4"})
    expect({kernel, 2, 320, 1024}, {.values = sums, .every_plan = true}, {}, weights);
}

// With a 16-bit output the GEMM on rowwise-converted operands runs first, and the fallback overwrites it.
TEST_P(NarrowAnswer, TokenScalesFarApart) {
  excuse_skinny();
  const Contents tokens{[](int64_t /*row*/, int64_t column) { return column < 32 ? 0.0F : 1.0F; },
                        by_column(0x1p40F, 0x1p-40F)};
  const GemmCase problem{.kernel = "mxfp8", .m = 40, .n = 16, .k = 64, .fast_accum = true};
  const Answer answer{.values = constant(0x1p-35F), .every_plan = true};
  expect(problem, answer, tokens);
  expect(Rig(problem, device(), tokens, {}), answer);
}

// The sum passes 2^24, where FP32 would drop the ones, and comes back.
TEST_P(NarrowAnswer, Int8SumsAreExact) {
  excuse_skinny();
  const auto with_ends = [](float last) {
    return Contents{[last](int64_t /*row*/, int64_t column) {
      if (column < 4096) return 127.0F;
      return column < 4096 + 33 ? 1.0F : last;
    }};
  };
  for (const char* kernel : {"int8_tensor", "int8_row"})
    expect({kernel, 2, 16, 2 * 4096 + 33}, {.values = constant(33), .every_plan = true}, with_ends(127),
           with_ends(-127));
}

TEST_P(NarrowAnswer, Fp32KeepsItsLastBit) {
  excuse_skinny();
  const Contents fine{by_column(1 + 0x1p-23F, 0)};
  expect({"fp32", 2, 16, 32}, {constant(1 + 0x1p-23F)}, fine);
  expect({"fp32", 2, 16, 32}, {constant(1 + 0x1p-23F)}, {}, fine);
  expect({"fp32:int4_g128", 2, 16, 32}, {constant(1 + 0x1p-23F)}, fine);
}

LOWMM_ON_BACKENDS(NarrowAnswer, backends());

using EmptyWork = DeviceTest;

TEST_P(EmptyWork, NoOutputWritesNothing) {
  for (const Dims& shape : {Dims{2, 0, 8}, Dims{2, 4, 0}, Dims{0, 4, 8}}) {
    const OwnedOperand a(GetParam(), Format::parse("fp8_row"), {shape[0], shape[1], 32});
    const OwnedOperand w(GetParam(), Format::parse("fp8_block"), {shape[0], shape[2], 32});
    const Tensor out(GetParam(), DType::bf16, shape);
    Gemm problem{a.operand(), w.operand(), out.view()};
    const Plan planned = plan(problem);
    gemm(problem, context_for(GetParam()), &planned);
    problem.out.data = nullptr;
    gemm(problem, context_for(GetParam()));
    EXPECT_TRUE(out.untouched());
  }
}

TEST_P(EmptyWork, NoKGivesTheBiasWhateverTheScalesHold) {
  const Contents poisoned{.scales = constant(kNan)};
  for (const DType bias_type : {DType::none, DType::bf16}) {
    const Rig rig({.kernel = "fp8_row", .m = 3, .n = 20, .k = 0, .bias_type = bias_type}, GetParam(),
                  poisoned, poisoned);
    const std::vector<float> bias = rig.bias().values();
    const Pattern expected = [&](int64_t /*row*/, int64_t column) { return bias.empty() ? 0 : bias[column]; };
    for (const Plan& plan : plans(rig.gemm(), rig.context())) {
      EXPECT_TRUE(same_values(rig.out().values(rig.run(&plan)), values_of(expected, 3, 20), 20))
          << plan.describe();
    }
  }
}

LOWMM_ON_EVERY_DEVICE(EmptyWork);

}  // namespace
}  // namespace lowmm::test
