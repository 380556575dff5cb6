#include "conv/cases.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "lowmm/conv.hpp"

namespace lowmm::test {
namespace {

constexpr Three kOne{1, 1, 1};
constexpr Three kNone{};

// Each case under `count` of the kernels, which take turns, as do the layouts and the filter's packing.
std::vector<ConvCase> in_turn(const std::vector<ConvCase>& cases, size_t count, bool vary_layout = true) {
  const auto kernels = conv3d_kernels();
  std::vector<ConvCase> result;
  for (const ConvCase& each : cases) {
    for (size_t i = 0; i < count; ++i) {
      const size_t turn = result.size();
      ConvCase& problem = result.emplace_back(each);
      problem.kernel = kernels[turn % kernels.size()].name;
      if (!vary_layout) continue;
      if (turn % 5 < 2) problem.x = problem.filter = problem.out = kNcdhw;
      if (turn % 7 < 4) problem.packed = Packed::for_this;
    }
  }
  return result;
}

VolumeLayout any_layout(const Draw& draw, bool written) {
  VolumeLayout layout{.channels_last = draw.flag()};
  if (draw.between(0, 3) < 3) return layout;
  layout.offset = draw.between(0, 3);
  layout.pad = written && !layout.channels_last ? 0 : draw.one_of({0, 1, 16});
  layout.outer_pad = draw.one_of({0, 3, 16});
  return layout;
}

}  // namespace

Dims ConvCase::out_shape() const {
  Dims shape{batch, filters, 0, 0, 0};
  for (size_t axis = 0; axis < 3; ++axis) {
    const int room =
        input[axis] + pad_before[axis] + pad_after[axis] - dilation[axis] * (window[axis] - 1) - 1;
    shape[2 + axis] = room / stride[axis] + 1;
  }
  return shape;
}

std::string text(const ConvCase& c) {
  const auto three = [](const Three& values) { return fmt::format("{}", fmt::join(values, "x")); };
  return fmt::format(
      "{} N={} C={} K={} input={} window={} stride={} dilation={} pad={}:{} block={} types={},{},{} bias={} "
      "accumulate={} fast={} packed={} cap={}{}{}{}",
      c.kernel, c.batch, c.channels, c.filters, three(c.input), three(c.window), three(c.stride),
      three(c.dilation), three(c.pad_before), three(c.pad_after), c.fp4_block_size, name(c.x_type),
      name(c.filter_type), name(c.out_type), name(c.bias_type), c.accumulate, c.fast_accum,
      static_cast<int>(c.packed), c.cap, text("x", c.x), text("filter", c.filter), text("out", c.out));
}

std::vector<ConvCase> conv_channel_cases() {
  std::vector<ConvCase> cases;
  for (const auto& [channels, filters] : std::initializer_list<std::pair<int, int>>{{1, 1},
                                                                                    {3, 96},
                                                                                    {8, 12},
                                                                                    {17, 15},
                                                                                    {32, 72},
                                                                                    {48, 3},
                                                                                    {64, 130},
                                                                                    {96, 32},
                                                                                    {120, 8},
                                                                                    {128, 24},
                                                                                    {240, 5}}) {
    cases.push_back({.channels = channels, .filters = filters, .input = {3, 5, 6}});
  }
  return in_turn(cases, 6);
}

// Planes of whole 16-byte units, which a GEMM reads in place.
std::vector<ConvCase> conv_planar_cases() {
  const ConvCase base{.input = {2, 12, 23},
                      .window = kOne,
                      .pad_before = kNone,
                      .pad_after = kNone,
                      .x = kNcdhw,
                      .out = kNcdhw};
  std::vector<ConvCase> cases;
  for (const auto& [channels, filters] : {std::pair{3, 2}, {48, 140}, {64, 17}, {520, 70}}) {
    for (const DType bias : {DType::none, DType::bf16, DType::f32}) {
      const size_t turn = cases.size();
      ConvCase& c = cases.emplace_back(base);
      c.kernel = turn % 4 == 1 ? "fp16" : "bf16";
      c.batch = turn % 2 == 0 ? 1 : 3;
      c.channels = channels;
      c.filters = filters;
      c.out_type = turn % 5 == 3 ? DType::f32 : DType::bf16;
      c.bias_type = bias;
      c.accumulate = turn % 5 == 2;
      c.packed = turn % 4 < 2 ? Packed::for_this : Packed::no;
      if (turn % 6 == 5) c.x.outer_pad = c.out.outer_pad = 8;
    }
  }
  return cases;
}

std::vector<ConvCase> conv_window_cases() {
  return in_turn(
      {
          {.channels = 64, .window = kOne, .pad_before = kNone, .pad_after = kNone},
          {.batch = 3, .channels = 20, .window = kOne, .pad_before = kNone, .pad_after = kNone},
          {.window = kOne, .stride = {1, 2, 2}, .pad_before = kNone, .pad_after = kNone},
          {.window = kOne, .pad_before = {0, 0, 2}, .pad_after = {1, 0, 0}},
          {.channels = 32, .pad_before = {2, 1, 1}, .pad_after = {0, 1, 1}},                      // causal
          {.channels = 64, .input = {1, 4, 5}, .pad_before = {2, 1, 1}, .pad_after = {0, 1, 1}},  // its start
          {.channels = 64,
           .window = {1, 3, 3},
           .stride = {1, 2, 2},
           .pad_before = kNone,
           .pad_after = {0, 1, 1}},
          {.batch = 2, .input = {7, 8, 9}, .stride = {2, 3, 2}},
          {.input = {7, 8, 9}, .window = {2, 3, 2}, .dilation = {3, 2, 4}, .pad_before = {0, 2, 3}},
          {.batch = 5, .input = {3, 3, 3}, .pad_before = kNone, .pad_after = kNone},  // one pixel
          {.input = kOne},
          {.input = {2, 2, 2}, .pad_before = {4, 0, 5}, .pad_after = {0, 4, 1}},  // windows of padding alone
          {.channels = 3,
           .input = {2, 28, 42},
           .window = {2, 14, 14},
           .stride = {2, 14, 14},
           .pad_before = kNone,
           .pad_after = kNone},
          {.channels = 5,
           .input = {1, 1, 90},
           .window = {1, 1, 41},
           .pad_before = {0, 0, 20},
           .pad_after = kNone},
          {.input = {1, 2, 200}, .window = {1, 1, 3}, .stride = {1, 1, 11}, .dilation = {1, 1, 40}},
          {.channels = 0, .bias_type = DType::f32},
          {.input = {0, 3, 3}, .pad_after = {2, 1, 1}, .bias_type = DType::bf16},
      },
      6);
}

std::vector<ConvCase> conv_layout_cases() {
  const std::vector<VolumeLayout> layouts{kNcdhw,
                                          {.offset = 1},
                                          {.pad = 16},
                                          {.pad = 3, .outer_pad = 5},
                                          {.outer_pad = 32},
                                          {.channels_last = false, .offset = 3, .outer_pad = 1},
                                          {.exact = true},
                                          {.channels_last = false, .exact = true}};
  std::vector<ConvCase> cases;
  for (const VolumeLayout& layout : layouts) {
    const ConvCase base{.batch = 2, .channels = 32, .filters = 24, .input = {3, 4, 5}};
    cases.emplace_back(base).x = layout;
    cases.emplace_back(base).filter = layout;
    cases.emplace_back(base).out = layout;
    cases.push_back({.batch = 2,
                     .channels = 48,
                     .window = kOne,
                     .pad_before = kNone,
                     .pad_after = kNone,
                     .x = layout,
                     .filter = layout,
                     .out = layout});
    cases.push_back({.channels = 3, .x = layout, .filter = layout});
  }
  const VolumeLayout uneven{.channels_last = false, .pad = 2};
  cases.push_back({.channels = 40, .x = uneven, .filter = uneven});
  cases.push_back({.channels = 24, .packed = Packed::for_the_other});
  return in_turn(cases, 3, /*vary_layout=*/false);
}

std::vector<ConvCase> conv_epilogue_cases() {
  std::vector<ConvCase> cases;
  for (const DType out : {DType::bf16, DType::f16, DType::f32}) {
    cases.push_back({.batch = 2, .filters = 40, .out_type = out, .bias_type = out});
    cases.push_back(
        {.filters = 13, .out_type = out, .bias_type = DType::f32, .accumulate = true, .fast_accum = true});
  }
  return in_turn(cases, 6);
}

// Blocks within one channel's taps, across channels and past the end of K, over windows that hold padding.
std::vector<ConvCase> conv_fp4_cases() {
  std::vector<ConvCase> cases;
  for (const int block : {16, 32, 64, 128, 256}) {
    const ConvCase base{
        .kernel = "fp32_as_fp4", .fp4_block_size = block, .out_type = DType::f32, .x = kNcdhw};
    for (const int channels : {1, 3, 19}) cases.emplace_back(base).channels = channels;
    for (const DType type : {DType::bf16, DType::f16}) {
      cases.emplace_back(base).x_type = type;
      cases.back().filter_type = type;
      cases.back().packed = block == 64 ? Packed::for_the_other : Packed::for_this;
    }
    cases.push_back({.kernel = "fp32_as_fp4",
                     .batch = 2,
                     .channels = 70,
                     .filters = 4,
                     .fp4_block_size = block,
                     .x_type = block < 64 ? DType::bf16 : DType::f32,
                     .x = {.pad = 3}});
    cases.emplace_back(base).window = kOne;
    cases.back().channels = 300;
    cases.emplace_back(base).window = {1, 2, 33};
    cases.back().input = {2, 3, 40};
  }
  for (const DType type : {DType::f16, DType::bf16})
    cases.push_back({.kernel = "fp32_as_fp4", .input = {2, 3, 40}, .window = {1, 2, 33}, .x_type = type});
  // As Model-Optimizer's callers have it: FP32 in NCDHW for input and output, in several chunks.
  for (const auto& [batch, channels, filters] :
       {std::array{1, 3, 96}, {3, 2, 13}, {2, 16, 260}, {1, 19, 128}}) {
    for (const Three& input : {Three{2, 4, 5}, Three{3, 9, 11}}) {
      cases.push_back({.kernel = "fp32_as_fp4",
                       .batch = batch,
                       .channels = channels,
                       .filters = filters,
                       .input = input,
                       .out_type = DType::f32,
                       .bias_type = DType::f32,
                       .accumulate = channels == 2 && input[0] == 2,
                       .packed = input[0] == 2 ? Packed::no : Packed::for_this,
                       .x = kNcdhw,
                       .out = kNcdhw});
    }
  }
  for (const char* kernel : {"fp32_as_bf16", "tf32"}) {
    cases.push_back({.kernel = kernel, .x_type = DType::bf16});
    cases.push_back({.kernel = kernel, .channels = 40, .x_type = DType::bf16, .x = kNcdhw});
    cases.push_back({.kernel = kernel, .filter_type = DType::bf16});
  }
  return cases;
}

// Ragged tiles, every kind of window that a patch holds, and rings of channels that wrap.
std::vector<ConvCase> conv_fp4_patch_cases() {
  std::vector<ConvCase> cases{
      {.batch = 2, .channels = 40, .filters = 5, .input = {2, 5, 19}, .accumulate = true, .cap = 2},
      {.channels = 70, .filters = 3, .input = {2, 3, 10}, .window = {1, 3, 3}, .stride = {2, 1, 1}},
      {.channels = 12, .filters = 131, .input = {1, 9, 21}, .window = {1, 3, 3}, .stride = {1, 2, 2}},
      {.channels = 36, .filters = 4, .input = {4, 4, 9}, .window = {2, 2, 3}, .dilation = {3, 2, 1}},
      {.channels = 48, .filters = 7, .input = {1, 2, 33}, .bias_type = DType::bf16},
      {.channels = 8,
       .filters = 9,
       .input = {1, 6, 17},
       .window = {1, 7, 7},
       .pad_before = {0, 3, 5},
       .filter_type = DType::bf16,  // which is read in place
       .accumulate = true},
      {.batch = 3, .channels = 130, .filters = 2, .input = {2, 1, 5}, .window = {3, 1, 1}, .cap = 1}};
  for (size_t turn = 0; turn < cases.size(); ++turn) {
    ConvCase& c = cases[turn];
    c.kernel = "fp32_as_fp4";
    c.fp4_block_size = turn % 3 == 0 ? 256 : 128;
    c.out_type = std::array{DType::f32, DType::bf16, DType::f16}.at(turn / 2 % 3);
    c.x = {.channels_last = turn == 4, .pad = static_cast<int>(turn % 2)};
    c.filter = kNcdhw;
    c.out = {.channels_last = turn % 4 == 1, .outer_pad = static_cast<int>(turn % 2)};
  }
  return cases;
}

std::vector<ConvCase> conv_many_tile_cases() {
  return in_turn({{.batch = 3, .channels = 64, .filters = 24, .input = {3, 9, 13}, .bias_type = DType::f32},
                  {.channels = 8, .filters = 264, .input = {5, 14, 19}, .window = {1, 3, 3}, .cap = 3},
                  {.batch = 7, .channels = 16, .filters = 8, .input = {2, 5, 5}, .accumulate = true},
                  {.channels = 3, .filters = 16, .input = {4, 40, 70}, .pad_before = {0, 1, 1}}},
                 6);
}

// Ragged patches either way round, and last slices of every width.
std::vector<ConvCase> conv_halo_cases() {
  std::vector<ConvCase> cases;
  for (const bool fast_accum : {false, true}) {
    for (const char* kernel : {"bf16", "fp8_tensor", "tf32"}) {
      if (fast_accum && kernel[0] != 'f') continue;
      for (ConvCase each : std::initializer_list<ConvCase>{
               {.batch = 2, .channels = 96, .filters = 72, .input = {2, 35, 7}, .accumulate = true, .cap = 2},
               {.channels = 96,
                .filters = 200,
                .input = {2, 9, 30},
                .window = {1, 3, 3},
                .bias_type = DType::f32},
               {.channels = 200, .filters = 3, .input = {5, 6, 11}, .stride = {2, 1, 1}, .out = kNcdhw},
               {.channels = 128,
                .filters = 20,
                .input = {4, 7, 10},
                .window = {2, 2, 2},
                .dilation = {2, 1, 2},
                .pad_before = {2, 0, 3},
                .out_type = DType::f32}}) {
        each.kernel = kernel;
        each.fast_accum = fast_accum;
        cases.push_back(each);
      }
    }
  }
  return cases;
}

ConvCase any_conv_case(const Draw& draw) {
  ConvCase c{.kernel = std::string(draw.from_list(conv3d_kernels()).name),
             .batch = draw.between(1, 3),
             .channels = draw.flag() ? draw.between(1, 40) : draw.one_of({16, 32, 64, 96}),
             .filters = draw.between(1, 40),
             .fp4_block_size = 16 << draw.between(0, 4),
             .out_type = draw.one_of({DType::f32, DType::bf16, DType::f16}),
             .bias_type = draw.one_of({DType::none, DType::f32, DType::bf16, DType::f16}),
             .accumulate = draw.flag(),
             .fast_accum = draw.flag(),
             .packed = draw.one_of({Packed::no, Packed::for_this, Packed::for_the_other}),
             .cap = draw.one_of({0, 0, 1, 4}),
             .x = any_layout(draw, false),
             .filter = any_layout(draw, false),
             .out = any_layout(draw, true)};
  for (size_t axis = 0; axis < 3; ++axis) {
    c.window[axis] = draw.between(1, 4);
    c.stride[axis] = draw.one_of({1, 1, 2, 3});
    c.dilation[axis] = draw.one_of({1, 1, 2, 3});
    c.pad_before[axis] = draw.between(0, 2);
    c.pad_after[axis] = draw.between(0, 2);
    const int span = c.dilation[axis] * (c.window[axis] - 1) + 1;
    c.input[axis] =
        std::max(span - c.pad_before[axis] - c.pad_after[axis], 1) + draw.between(0, axis == 2 ? 12 : 4);
  }
  return c;
}

}  // namespace lowmm::test
