// Results that are known exactly, among them those for bad values on the device, under every back end.
#include <algorithm>
#include <cmath>
#include <limits>

#include "grouped/rig.hpp"
#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr float kUntouched = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kN = 16;
constexpr int64_t kK = 128;
constexpr Layout kExact{.exact = true};

// Ones, against experts of which number e is filled with e + 1. Every buffer has its exact size.
struct Experts {
  Experts(Device device, const Dims& a_shape, int64_t count, int64_t out_rows)
      : a(device, DType::bf16, a_shape, kExact),
        w(device, DType::bf16, {count, kN, kK}, kExact),
        out(device, DType::f32, a_shape.size() == 3 ? Dims{count, out_rows, kN} : Dims{out_rows, kN},
            kExact) {
    a.fill(constant(1));
    w.fill([](int64_t row, int64_t /*column*/) {
      const int64_t expert = row / kN;
      return static_cast<float>(expert + 1);
    });
  }

  GroupedGemm with(const Groups& groups) const { return {{a.view()}, {w.view()}, out.view(), groups}; }

  Tensor a;
  Tensor w;
  Tensor out;
};

class GroupedAnswers : public DeviceTest {
 protected:
  // `rows` has the value of each row of the output, which starts as `initial`.
  static void expect_rows(const GroupedGemm& problem, const Tensor& out, const std::vector<float>& rows,
                          float initial = kUntouched) {
    std::vector<float> expected;
    for (const float row : rows) expected.insert(expected.end(), out.columns(), row);
    const Context context = context_for(GetParam());
    std::string backend;
    for (const GroupedPlan& plan : grouped_plans(problem, context)) {
      if (backend_of(plan) == backend) continue;
      backend = backend_of(plan);
      out.fill(constant(initial));
      with_workspace(GetParam(), context, plan.workspace_bytes(),
                     [&](const Context& with) { grouped_gemm(problem, with, &plan); });
      EXPECT_TRUE(same_values(out.values(), expected, out.columns())) << plan.describe();
    }
  }

  // `owners` has the expert of each row of the output, or -1.
  static void expect_owners(Groups::Kind kind, const Integers& values, int64_t count,
                            const Integers& owners) {
    const int64_t m = kind == Groups::masked ? std::ssize(owners) / count : std::ssize(owners);
    const Experts experts(GetParam(), kind == Groups::masked ? Dims{count, m, kK} : Dims{m, kK}, count, m);
    std::vector<float> rows;
    for (const int64_t owner : owners)
      rows.push_back(owner < 0 ? kUntouched : static_cast<float>(kK * (owner + 1)));
    for (const DType type : {DType::i32, DType::i64}) {
      const auto narrow = [](int64_t value) { return value >= INT32_MIN && value <= INT32_MAX; };
      if (type == DType::i32 && !std::ranges::all_of(values, narrow)) continue;
      const Tensor given = integers(GetParam(), type, values, kExact);
      expect_rows(experts.with({kind, given.view()}), experts.out, rows);
    }
  }
};

TEST_P(GroupedAnswers, EmptyGroupsAreSkipped) {
  expect_owners(Groups::sizes, {0, 3, 0, 1, 0}, 5, {1, 1, 1, 3});
  expect_owners(Groups::sizes, {0, 0}, 2, {-1, -1, -1});
  expect_owners(Groups::sizes, {0, 0}, 2, {});
  expect_owners(Groups::sizes, {}, 0, {-1});
}

TEST_P(GroupedAnswers, RowsPastTheLastGroupAreUntouched) {
  Integers owners{0, 0, 0, 1, 1, 1, 1, 1};
  owners.resize(32, -1);
  expect_owners(Groups::sizes, {3, 5}, 2, owners);
  expect_owners(Groups::ends, {3, 8}, 2, owners);
}

TEST_P(GroupedAnswers, BadSizesAreCut) {
  expect_owners(Groups::sizes, {2, -5, 1}, 3, {0, 0, 2, -1});
  expect_owners(Groups::sizes, {1, 3, 4, 5}, 4, {0, 1, 1, 1, 2});  // ends, given as sizes
  expect_owners(Groups::sizes, {INT32_MIN, INT32_MAX, INT32_MAX, INT32_MAX}, 4, {1, 1});
  expect_owners(Groups::sizes, {INT64_MIN, 1, (int64_t{1} << 32) + 1, INT64_MAX}, 4, {1, 2, 2, 2});
}

TEST_P(GroupedAnswers, BadEndsNeverGoBack) {
  expect_owners(Groups::ends, {3, 1, -2, 4, 99}, 5, {0, 0, 0, 3, 4, 4});
  expect_owners(Groups::ends, {-1, INT64_MAX, 1}, 3, {1, 1});
}

TEST_P(GroupedAnswers, BadMasksAreCut) {
  expect_owners(Groups::masked, {1, -1, 7, INT32_MAX}, 4, {0, -1, -1, -1, 2, 2, 3, 3});
}

TEST_P(GroupedAnswers, IdsNeedNoOrderAndBadOnesSkipTheirRow) {
  expect_owners(Groups::ids, {2, 2, -1, 0, 1, 1}, 3, {2, 2, -1, 0, 1, 1});
  expect_owners(Groups::ids, {0, -1, 0, 1, 0, 3, -7, INT32_MAX}, 3, {0, -1, 0, 1, 0, -1, -1, -1});
  expect_owners(Groups::ids, {int64_t{1} << 32, 1, (int64_t{1} << 32) + 1, 1}, 2, {-1, 1, -1, 1});
}

TEST_P(GroupedAnswers, AScatterAddsAndSkipsBadIndices) {
  const Experts experts(GetParam(), {7, kK}, 2, 3);
  const Tensor sizes = integers(GetParam(), DType::i32, {3, 3});
  const Tensor targets =
      integers(GetParam(), DType::i64, {2, -1, 0, 2, 3, (int64_t{1} << 32) + 1, 1}, kExact);
  expect_rows(experts.with({.values = sizes.view(), .scatter = targets.view()}), experts.out,
              {5 + kK, 5, 5 + 3 * kK}, 5);
}

TEST_P(GroupedAnswers, AnEmptyGroupOfKGivesZerosAndNanStaysInItsGroup) {
  for (const char* name : {"bf16", "fp8_row", "mxfp8", "mxfp4", "int4z_g32"}) {
    SCOPED_TRACE(name);
    const Format format = Format::parse(name);
    const bool blocks = format.block_k != 0;
    // Columns 64 to 95 hold NaN, in their scale if they have one of their own.
    const auto ones_but = [](bool with_nan, int64_t step) -> Pattern {
      return
          [=](int64_t /*row*/, int64_t column) { return with_nan && column * step / 32 == 2 ? NAN : 1.0F; };
    };
    const OwnedOperand both(GetParam(), format, {2, 160});
    both.fill({ones_but(!blocks, 1), ones_but(blocks, 32)});
    const Tensor sizes = integers(GetParam(), DType::i32, {5, 0, 59, 32, 3, -1, 900});
    const Tensor out(GetParam(), DType::f32, {7, 2, 2});
    expect_rows({both.operand(), both.operand(), out.view(), {.values = sizes.view(), .axis = Groups::k}},
                out, {5, 5, 0, 0, 59, 59, NAN, NAN, 3, 3, 0, 0, 61, 61}, -1);
  }
}

TEST_P(GroupedAnswers, SharedRowsMayHaveScalesForEachGroup) {
  const auto by_index = [](int64_t row, int64_t column) { return static_cast<float>(row + column + 2); };
  const Experts experts(GetParam(), {3, kK}, 2, 3);
  const Tensor sizes = integers(GetParam(), DType::i32, {1, 2});
  GroupedGemm problem = experts.with({.values = sizes.view()});

  const OwnedOperand fp4(GetParam(), Format::parse("nvfp4"), {3, kK});
  fp4.fill({});
  const Tensor globals(GetParam(), DType::f32, {2});
  globals.fill(by_index);
  problem.a = fp4.operand();
  problem.a.global_scale = globals.view();
  expect_rows(problem, experts.out, {2 * kK, 6 * kK, 6 * kK});

  // Under these weights Hopper converts the rows, once for all groups.
  const OwnedOperand fp4_weights(GetParam(), Format::parse("nvfp4"), {2, kN, kK});
  fp4_weights.fill({});
  const PackedOperand packed(fp4_weights.operand(), Format::parse("nvfp4"));
  problem.w = packed.operand;
  expect_rows(problem, experts.out, {2 * kK, 3 * kK, 3 * kK});

  const Format fp8 = Format::parse("fp8_tensor");
  const OwnedOperand a(GetParam(), fp8, {3, kK});
  const OwnedOperand w(GetParam(), fp8, {2, kN, kK});
  a.fill({});
  w.fill({});
  const Tensor scales(GetParam(), DType::f32, {2, 1, 1});
  scales.fill(by_index);
  problem.a = a.operand();
  problem.a.scales = scales.view();
  problem.w = w.operand();
  expect_rows(problem, experts.out, {2 * kK, 3 * kK, 3 * kK});
}

TEST_P(GroupedAnswers, GradientsTakeTheirOperandsAsStored) {
  const auto by_column = [](int64_t /*row*/, int64_t column) { return static_cast<float>(column); };
  const Tensor sizes = integers(GetParam(), DType::i32, {1, 2});

  // W is [2, 256, 16], and its four blocks have the scales 1 to 4.
  const Format blocks = Format::parse("fp8_block");
  const OwnedOperand w(GetParam(), blocks, {2, 256, 16});
  w.fill({.scales = [](int64_t row, int64_t /*column*/) { return static_cast<float>(row + 1); }});
  const Tensor dy(GetParam(), DType::bf16, {3, 256});
  dy.fill([](int64_t /*row*/, int64_t column) { return column < 128 ? 1.0F : 2.0F; });
  const Tensor dx(GetParam(), DType::f32, {3, 16});
  expect_rows({{dy.view()}, transposed(w.operand()), dx.view(), {.values = sizes.view()}}, dx,
              {5 * 128, 11 * 128, 11 * 128});

  const Tensor small_dy(GetParam(), DType::bf16, {3, 2});
  const Tensor x(GetParam(), DType::bf16, {3, 8});
  small_dy.fill(by_column);
  x.fill([](int64_t row, int64_t /*column*/) { return static_cast<float>(row + 1); });
  const Tensor dw(GetParam(), DType::f32, {2, 2, 8});
  expect_rows({transposed({small_dy.view()}),
               transposed({x.view()}),
               dw.view(),
               {.values = sizes.view(), .axis = Groups::k}},
              dw, {0, 1, 0, 5});
}

LOWMM_ON_EVERY_DEVICE(GroupedAnswers);

}  // namespace
}  // namespace lowmm::test
