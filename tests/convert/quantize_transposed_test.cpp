#include "lowmm/quantize_transposed.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "core/portability.hpp"
#include "core/sizes.hpp"
#include "grouped/rig.hpp"
#include "support/call.hpp"
#include "support/owned_operand.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

struct Case {
  Dims shape;
  DType type = DType::bf16;
  Layout source = kAlignedRows;
  Layout outputs = kAlignedRows;
  int cap = 0;
};

// Rows and columns differ widely in size, so that a maximum of the wrong line shows.
Pattern varied(bool finite) {
  return [finite, values = normal(5)](int64_t row, int64_t column) {
    if (!finite && row == 1 && column == 2) return std::numeric_limits<float>::infinity();
    if (row % 11 == 7 || column % 13 == 5) return 0.0F;
    return std::ldexp(values(row, column), static_cast<int>(row % 9 + column % 7) - 8);
  };
}

Dims transposed(Dims shape) {
  std::swap(shape[shape.size() - 2], shape[shape.size() - 1]);
  return shape;
}

// Against quantize() on the CPU. The sign of a NaN is not specified, so codes are compared by their values.
void expect_quantized(const OwnedOperand& actual, const Format& format, const Pattern& values) {
  const Dims& shape = actual.elements().view().shape;
  const Tensor source({}, DType::f32, shape);
  source.fill(values);
  const OwnedOperand expected({}, format, shape);
  quantize(source.view(), expected.operand());
  const std::vector<const Tensor*> parts = actual.parts();
  for (size_t i = 0; i < parts.size(); ++i) {
    EXPECT_TRUE(same_values(parts[i]->values(), expected.parts()[i]->values(), parts[i]->columns()));
    EXPECT_TRUE(parts[i]->only_elements_written(parts[i]->image()));
  }
}

void run(const QuantizeTransposed& call, int cap = 0) {
  const Device device = call.source.device;
  with_workspace(device, context_for(device, cap), quantize_transposed_workspace_bytes(call),
                 [&](const Context& context) { quantize_transposed(call, context); });
}

using QuantizeBothWays = DeviceTest;

TEST_P(QuantizeBothWays, EqualsQuantizeOfEachOrientation) {
  const auto cases = std::to_array<Case>({
      {{1, 1}},
      {{256, 136}},
      {{1157, 16}, DType::f16, kAlignedRows, kAlignedRows, 3},
      {{2, 130, 144}, DType::f32},
      {{131, 133}, DType::bf16, {.offset = 1, .pad = 3}, {.pad = 1}},
      {{3, 9, 40}, DType::f16, {.transposed = true}, {.step = 2}},
  });
  const auto pairs = std::to_array<std::array<std::string_view, 2>>({
      {"fp8_row", "fp8_row"},
      {"fp8_tensor", "e5m2_tensor"},
      {"fp8_group", "fp8_group"},
      {"fp8_block", "fp8_block"},
      {"e5m2_row", "fp8_group"},
      {"fp8_group", "fp8_tensor"},
      {"", "fp8_row"},
      {"", "fp8_block"},
  });
  int turn = 0;
  for (const Case& each : cases) {
    for (const auto& [first, second] : pairs) {
      SCOPED_TRACE(core::text(each.shape) + std::string(first) + ":" + std::string(second));
      const Tensor source(GetParam(), each.type, each.shape, each.source);
      source.fill(varied(++turn % 5 != 0));
      const OperandLayout layout{each.outputs, {.pad = turn % 2}};
      std::optional<OwnedOperand> out;
      if (!first.empty()) out.emplace(GetParam(), Format::parse(first), each.shape, layout);
      const OwnedOperand other(GetParam(), Format::parse(second), transposed(each.shape), layout);
      run({source.view(), out ? out->operand() : MutableOperand{}, other.operand()}, each.cap);

      const std::vector<float> values = source.values();
      const int64_t k = source.columns();
      const int64_t m = other.elements().columns();
      if (out) {
        expect_quantized(*out, Format::parse(first),
                         [&](int64_t row, int64_t column) { return values[row * k + column]; });
      }
      expect_quantized(other, Format::parse(second), [&](int64_t row, int64_t column) {
        return values[(row / k * m + column) * k + row % k];
      });
    }
  }
}

TEST_P(QuantizeBothWays, PadsEachGroup) {
  constexpr int64_t kRows = 400;
  constexpr int64_t kColumns = 136;
  const Format group = Format::parse("fp8_group");
  const Tensor source(GetParam(), DType::bf16, {kRows, kColumns}, kAlignedRows);
  source.fill(varied(true));
  const std::vector<float> values = source.values();
  for (const Integers& sizes : {Integers{400}, {0, 129, 0, 128, 1}, {5, -3, 900, 7}, {0, 0}}) {
    std::vector<int64_t> source_rows;  // of each padded row, or -1
    int64_t next = 0;
    for (size_t i = 0; i <= sizes.size(); ++i) {
      const int64_t end = std::clamp<int64_t>(i < sizes.size() ? next + sizes[i] : kRows, next, kRows);
      while (next < end) source_rows.push_back(next++);
      source_rows.resize(round_up(source_rows.size(), 128), -1);
    }
    const auto groups = std::ssize(sizes);
    source_rows.resize(padded_group_rows(kRows, groups), -1);
    const Tensor counts = integers(GetParam(), groups % 2 == 0 ? DType::i32 : DType::i64, sizes);

    for (const Format& format : {group, Format::parse("fp8_row"), Format::parse("fp8_tensor")}) {
      const OwnedOperand out(GetParam(), format, {kRows, kColumns}, {kAlignedRows});
      const OwnedOperand other(GetParam(), group, {kColumns, std::ssize(source_rows)}, {kAlignedRows});
      run({source.view(), out.operand(), other.operand(), counts.view()});
      expect_quantized(out, format,
                       [&](int64_t row, int64_t column) { return values[row * kColumns + column]; });
      expect_quantized(other, group, [&](int64_t row, int64_t column) {
        return source_rows[column] < 0 ? 0.0F : values[source_rows[column] * kColumns + row];
      });
    }
  }
}

TEST_P(QuantizeBothWays, RefusesBadInput) {
  const Tensor source(GetParam(), DType::bf16, {4, 32});
  const Tensor sizes(GetParam(), DType::i32, {2});
  const auto operand = [&](std::string_view format, const Dims& shape) {
    return OwnedOperand(GetParam(), Format::parse(format), shape);
  };
  const OwnedOperand blocks = operand("fp8_block", {4, 32});
  const OwnedOperand rows = operand("fp8_row", {32, 4});
  const OwnedOperand padded = operand("fp8_group", {32, 512});
  const auto refused = [&](const QuantizeTransposed& call, std::string_view name, std::string_view words) {
    return refuses([&] { quantize_transposed(call); }, name, words);
  };
  const View from = source.view();
  EXPECT_TRUE(refused({from, {}, blocks.operand()}, "transposed", "the transpose of source"));
  EXPECT_TRUE(refused({from, rows.operand(), rows.operand()}, "out", "that of source"));
  EXPECT_TRUE(refused({from, {}, operand("mxfp8", {32, 4}).operand()}, "transposed.format", "FP32 scales"));
  EXPECT_TRUE(refused({from, {}, rows.operand(), sizes.view()}, "transposed.format", "fp8_group"));
  EXPECT_TRUE(refused({from, blocks.operand(), padded.operand(), sizes.view()}, "out.format", "span groups"));
  EXPECT_TRUE(
      refused({from, {}, operand("fp8_group", {32, 4}).operand(), sizes.view()}, "transposed", "512"));
  EXPECT_TRUE(blocks.elements().untouched() && rows.elements().untouched() && padded.elements().untouched());
}

LOWMM_ON_EVERY_DEVICE(QuantizeBothWays);

}  // namespace
}  // namespace lowmm::test
