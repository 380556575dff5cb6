// The passes around a convolution against FP64, and its residual and planar stores under every plan.
#include <algorithm>
#include <cmath>
#include <set>

#include "conv/expectation.hpp"
#include "core/volume.hpp"
#include "lowmm/conv_fusion.hpp"
#include "support/call.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

constexpr VolumeLayout kExact{.exact = true};
constexpr VolumeLayout kOdd{.offset = 1, .pad = 3, .outer_pad = 2};

Three dims_of(const Dims& shape) {
  return {static_cast<int>(shape[2]), static_cast<int>(shape[3]), static_cast<int>(shape[4])};
}

// Calls visit(entry, channel, pixel) in the order of NCDHW.
template <class Visit>
void for_each_element(const Dims& shape, const Visit& visit) {
  for (int64_t plane = 0; plane < shape[0] * shape[1]; ++plane) {
    for (int64_t place = 0; place < core::product(dims_of(shape)); ++place)
      visit(plane / shape[1], plane % shape[1], core::place_in(dims_of(shape), place));
  }
}

int64_t index_in(const Dims& shape, int64_t entry, int64_t channel, const Three& at) {
  return (((entry * shape[1] + channel) * shape[2] + at[0]) * shape[3] + at[1]) * shape[4] + at[2];
}

// Before the weight and the bias.
std::vector<double> normalized(const OwnedVolume& x, const ChannelNorm& norm) {
  const Dims& shape = x.view().shape;
  const std::vector<float> values = x.values();
  const int64_t pixels = core::product(dims_of(shape));
  const bool rms = norm.kind == ChannelNorm::rms;
  const int64_t count = rms ? shape[1] : shape[1] / norm.groups * pixels;
  const auto set_of = [&](int64_t i) {
    return rms ? i / (shape[1] * pixels) * pixels + i % pixels : i / count;
  };
  std::vector<double> means(values.size() / count);
  std::vector<double> squares(means.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    means[set_of(i)] += rms ? 0 : values[i] / static_cast<double>(count);
    squares[set_of(i)] += std::pow(values[i], 2) / static_cast<double>(count);
  }
  std::vector<double> result;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const double mean = means[set_of(i)];
    result.push_back((values[i] - mean) / std::sqrt(squares[set_of(i)] - mean * mean + norm.eps));
  }
  return result;
}

class ConvFusion : public DeviceTest {
 protected:
  static void check_prepare(const OwnedVolume& x, ChannelNorm norm, const Format& format,
                            const VolumeLayout& layout, int cap) {
    const Dims& shape = x.view().shape;
    const Tensor weight(GetParam(), DType::bf16, {shape[1]}, {.step = 2});
    const Tensor bias(GetParam(), DType::f32, {shape[1]}, {.exact = true});
    weight.fill(normal(2));
    bias.fill(normal(3));
    norm.weight = weight.view();
    norm.bias = bias.view();
    const Conv3dPrepareOptions options{norm, {Activation::silu}, {2, 0, 1}, {0, 1, 1}};
    const Dims padded{shape[0], shape[1], shape[2] + 2, shape[3] + 1, shape[4] + 2};
    const OwnedVolume out(GetParam(), format.element, padded, layout);
    const Tensor scale(GetParam(), DType::f32, {});
    scale.fill(constant(1));
    with_workspace(GetParam(), context_for(GetParam(), cap),
                   conv3d_prepare_workspace_bytes(x.view(), format, options), [&](const Context& context) {
                     conv3d_prepare(x.view(),
                                    {out.view(), format, format.scaled ? scale.view() : MutableView{}},
                                    context, options);
                   });

    const std::vector<double> plain = normalized(x, norm);
    const std::vector<float> weights = weight.values();
    const std::vector<float> biases = bias.values();
    const std::vector<float> actual = out.values();
    const double factor = scale.values()[0];
    const double rounding = format.scaled ? 0x1p-4 : unit_roundoff(format.element);
    Mismatches wrong(core::product(dims_of(padded)));
    for_each_element(padded, [&](int64_t entry, int64_t channel, Three at) {
      const int64_t i = index_in(padded, entry, channel, at);
      for (int axis = 0; axis < 3; ++axis)
        at[axis] = std::clamp(at[axis] - options.pad_before[axis], 0, dims_of(shape)[axis] - 1);
      const double y = plain[index_in(shape, entry, channel, at)] * weights[channel] + biases[channel];
      const double right = y / (1 + std::exp(-y));
      const double bound = rounding * std::abs(right) + 2e-5 + (format.scaled ? 0x1p-10 * factor : 0);
      if (!(std::abs(actual[i] * factor - right) <= bound)) wrong.add(i, actual[i] * factor, right);
    });
    EXPECT_TRUE(wrong.result(actual.size()));
    EXPECT_TRUE(out.only_elements_written(out.image()));
  }
};

TEST_P(ConvFusion, PreparingMatchesInAnyLayouts) {
  size_t turn = 0;
  for (const Dims& shape : {Dims{2, 48, 3, 9, 13}, Dims{3, 6, 1, 2, 5}, Dims{1, 2064, 1, 2, 3}}) {
    for (const auto& [from, to] :
         {std::pair{kExact, kExact}, {kNdhwc, kOdd}, {kNcdhw, kNdhwc}, {kOdd, kNcdhw}}) {
      for (const ChannelNorm::Kind kind : {ChannelNorm::rms, ChannelNorm::group}) {
        const DType type = std::array{DType::bf16, DType::f32, DType::f16}[turn % 3];
        const char* format = std::array{"fp8_tensor", "bf16", "fp8_tensor", "fp32", "fp16"}[turn++ % 5];
        SCOPED_TRACE(testing::PrintToString(shape) + text("from", from) + text("to", to) + format);
        const OwnedVolume x(GetParam(), type, shape, from);
        x.fill(normal(turn));
        check_prepare(x, {.kind = kind, .groups = 3}, Format::parse(format), to, turn % 7 < 3 ? 2 : 0);
      }
    }
  }
}

TEST_P(ConvFusion, PreparingTakesEveryPairOfTypes) {
  for (const DType type : {DType::bf16, DType::f16, DType::f32}) {
    const OwnedVolume x(GetParam(), type, {2, 72, 1, 3, 5}, kExact);
    x.fill(normal(1));
    for (const char* format : {"bf16", "fp16", "fp32", "fp8_tensor"}) {
      SCOPED_TRACE(std::string(name(type)) + " to " + format);
      check_prepare(x, {.kind = ChannelNorm::group, .groups = 3}, Format::parse(format), kExact, 0);
    }
  }
}

// Small whole numbers make every sum exact.
TEST_P(ConvFusion, PhasesGiveTheConvolutionOfTheUpsampledInput) {
  const auto whole = [](int64_t row, int64_t column) {
    return static_cast<float>((row + column * column) % 3 - 1);
  };
  using enum DType;
  for (const auto& [type, step, channels, filters, layout] : {std::tuple{bf16, 1, 8, 8, kExact},
                                                              {f16, 2, 8, 8, kExact},
                                                              {bf16, 4, 3, 8, kExact},
                                                              {f32, 1, 8, 8, kExact},
                                                              {f32, 2, 3, 8, kExact},
                                                              {f16, 2, 3, 5, kOdd}}) {
    const Dims shape{2, channels, 2, 3, 5};
    const Dims out_shape{2, filters, 2, 6, 10};
    const OwnedVolume x(GetParam(), bf16, shape);
    const OwnedVolume filter(GetParam(), bf16, {filters, channels, 1, 3, 3}, layout);
    const OwnedVolume shortcut(GetParam(), type, {2, int64_t{step} * filters, 2, 3, 5}, layout);
    for (const OwnedVolume* volume : {&x, &filter, &shortcut}) volume->fill(whole);
    const OwnedVolume folded(GetParam(), bf16, {int64_t{4} * filters, channels, 1, 2, 2}, layout);
    const OwnedVolume phases(GetParam(), type, {2, int64_t{4} * filters, 2, 4, 6}, layout);
    const OwnedVolume out(GetParam(), type, out_shape, layout);
    const Tensor memory = raw_memory(GetParam(), packed_filter_bytes({filter.view()}));
    const Operand packed = pack_filter({filter.view()}, memory.span(), context_for(GetParam()));
    const Conv3d conv{.x = {x.view()},
                      .filter = {folded.view()},
                      .out = phases.view(),
                      .pad_before = {0, 1, 1},
                      .pad_after = {0, 1, 1}};
    with_workspace(GetParam(), context_for(GetParam()), conv3d_workspace_bytes(conv),
                   [&](const Context& context) {
                     conv3d_phase_filter(packed, folded.view(), context);
                     conv3d(conv, context);
                     conv3d_interleave(phases.view(), out.view(), context, {.shortcut = shortcut.view()});
                   });

    const std::vector<float> inputs = x.values();
    const std::vector<float> taps = filter.values();
    const std::vector<float> addends = shortcut.values();
    std::vector<float> expected;
    for_each_element(out_shape, [&](int64_t entry, int64_t k, const Three& at) {
      float sum =
          addends[index_in(shortcut.view().shape, entry, step * k + (at[1] % 2 * 2 + at[2] % 2) * step / 4,
                           {at[0], at[1] / 2, at[2] / 2})];
      for (int tap = 0; tap < 9 * channels; ++tap) {
        const int h = at[1] + tap / 3 % 3 - 1;
        const int w = at[2] + tap % 3 - 1;
        if (h >= 0 && h < 6 && w >= 0 && w < 10)
          sum +=
              taps[k * 9 * channels + tap] * inputs[index_in(shape, entry, tap / 9, {at[0], h / 2, w / 2})];
      }
      expected.push_back(sum);
    });
    EXPECT_TRUE(same_values(out.values(), expected, 120));
    EXPECT_TRUE(out.only_elements_written(out.image()) && folded.only_elements_written(folded.image()));
  }
}

// The best plan of each tile of each back end.
std::vector<Conv3dPlan> plan_for_each_tile(const ConvRig& rig) {
  std::set<std::string> seen;
  std::vector<Conv3dPlan> plans = conv3d_plans(rig.conv(), rig.context());
  std::erase_if(plans, [&](const Conv3dPlan& plan) {
    const std::string text = plan.describe();
    const bool splits = text.find(" split=1") == std::string::npos;
    return !seen.insert(text.substr(0, text.find(" cluster=")) + (splits ? " split" : "")).second;
  });
  return plans;
}

TEST_P(ConvFusion, AResidualGivesTheBitsOfAccumulating) {
  for (const char* kernel : {"bf16", "fp8_tensor"}) {
    const ConvRig rig({.kernel = kernel,
                       .batch = 2,
                       .filters = 136,
                       .input = {2, 9, 17},
                       .window = {1, 3, 3},
                       .pad_before = {0, 1, 1},
                       .pad_after = {0, 1, 1},
                       .accumulate = true},
                      GetParam());
    const ConvExpectation expectation(rig);
    const OwnedVolume residual(GetParam(), DType::bf16, rig.problem.out_shape());
    residual.restore(rig.out.image());
    Conv3d conv = rig.conv();
    conv.options.accumulate = false;
    conv.options.residual = residual.view();
    for (const Conv3dPlan& plan : plan_for_each_tile(rig)) {
      const Bytes accumulated = rig.run(&plan);
      EXPECT_TRUE(expectation.met_by(accumulated)) << plan.describe();
      rig.out.poison();
      with_workspace(GetParam(), rig.context(), plan.workspace_bytes(),
                     [&](const Context& context) { conv3d(conv, context, &plan); });
      EXPECT_TRUE(rig.out.image() == accumulated) << plan.describe();
    }
  }
}

TEST_P(ConvFusion, EveryTileStoresPlanes) {
  for (const auto& [kernel, type, width] : {std::tuple{"bf16", DType::bf16, 34},
                                            {"bf16", DType::f32, 34},
                                            {"fp8_tensor", DType::f16, 34},
                                            {"fp16", DType::f16, 33}}) {
    const ConvRig rig({.kernel = kernel,
                       .batch = 2,
                       .filters = 139,
                       .input = {1, 9, width},
                       .window = {1, 1, 1},
                       .pad_before = {},
                       .pad_after = {},
                       .out_type = type,
                       .bias_type = DType::f32,
                       .out = kNcdhw},
                      GetParam());
    const ConvExpectation expectation(rig);
    for (const Conv3dPlan& plan : plan_for_each_tile(rig)) {
      if (plan.describe().starts_with("im2col")) continue;
      EXPECT_TRUE(expectation.met_under(&plan));
    }
  }
}

TEST_P(ConvFusion, BadArgumentsAreRefusedByName) {
  const ConvRig rig({}, GetParam());
  const Dims shape = rig.problem.out_shape();
  const auto with_residual = [&](const View& residual, bool accumulate = false) {
    return [&rig, residual, accumulate] {
      Conv3d conv = rig.conv();
      conv.options = {.accumulate = accumulate, .residual = residual};
      conv3d(conv, rig.context());
    };
  };
  const OwnedVolume planes(GetParam(), DType::bf16, shape, kNcdhw);
  const OwnedVolume shifted(GetParam(), DType::bf16, shape, {.offset = 1});
  EXPECT_TRUE(refuses(with_residual(planes.view()), "residual", "strides"));
  EXPECT_TRUE(refuses(with_residual(shifted.view()), "residual", "multiple of 16 bytes"));
  EXPECT_TRUE(refuses(with_residual(rig.out.view(), true), "residual", "accumulate"));

  const auto prepare = [&](const Conv3dPrepareOptions& options) {
    return [&rig, options] { conv3d_prepare(rig.x.view(), {rig.out.view()}, rig.context(), options); };
  };
  EXPECT_TRUE(refuses(prepare({}), "workspace", "conv3d_prepare_workspace_bytes()", Error::workspace));
  EXPECT_TRUE(refuses(prepare({.act = {Activation::silu_mul}}), "act", "none or silu"));
  EXPECT_TRUE(refuses(prepare({.pad_before = {0, -1, 0}}), "pad_before", "negative"));
  EXPECT_TRUE(refuses(prepare({.pad_after = {1, 0, 0}}), "out", "[1, 16, 5, 6, 7]"));
  EXPECT_TRUE(refuses(prepare({.norm = {.weight = rig.bias.view()}}), "norm.kind", "is none"));
  EXPECT_TRUE(refuses([&] { conv3d_interleave(rig.x.view(), rig.out.view(), {}, {.factors = {1, 3, 1}}); },
                      "factors", "1 or 2"));
  EXPECT_TRUE(
      refuses([&] { conv3d_phase_filter({rig.filter.view()}, rig.out.view()); }, "out", "[64, 16, 3, 2, 2]"));
  EXPECT_TRUE(rig.out.untouched());
}

LOWMM_ON_EVERY_DEVICE(ConvFusion);

}  // namespace
}  // namespace lowmm::test
