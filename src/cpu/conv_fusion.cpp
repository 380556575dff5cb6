#include "cpu/conv_fusion.hpp"

#include <algorithm>
#include <array>

#include "core/activation_rule.hpp"
#include "cpu/rows.hpp"
#include "cpu/threads.hpp"

namespace lowmm::cpu {
namespace {

using Values = std::array<float, kRunFloats>;

// Calls visit(entry, pixel) for every pixel, on any threads.
template <class Visit>
void for_each_pixel(const core::MutableVolume& volume, int threads, const Visit& visit) {
  const Grid grid({.rows = core::product(volume.dims), .columns = volume.channels}, volume.outer,
                  ceil_div(kTaskElements, volume.channels), 0);
  for_each_block(threads, grid, [&](const Block& block) {
    for (int64_t row = block.row; row < block.row + block.rows; ++row)
      visit(block.batch, core::place_in(volume.dims, row));
  });
}

// Calls visit(run, values) for `count` channels from `first` on, of the pixel at the element `pixel`.
template <class Visit>
void read_channels(const core::Array& array, int64_t pixel, int64_t first, int64_t count,
                   const Visit& visit) {
  Block{.row = pixel, .rows = 1, .column = first, .columns = count}.for_each_run([&](const Run& run) {
    Values values;
    read_run(simd::kernels(), array, run, kNoScale, values.data());
    visit(run, std::span(values.data(), run.count));
  });
}

core::Moments moments_of(const core::PrepareProblem& problem, int64_t entry, int64_t first_channel) {
  const core::Volume& x = problem.x;
  core::Moments moments = core::Moments::of_nothing();
  for (int64_t place = 0; place < core::product(x.dims); ++place) {
    read_channels(core::channels_of(x), x.index(entry, 0, core::place_in(x.dims, place)), first_channel,
                  problem.group_channels(), [&](const Run& /*run*/, std::span<const float> values) {
                    for (const float value : values)
                      moments.add({value, double{value} * value, value, value});
                  });
  }
  return moments;
}

float inverse_rms(const core::PrepareProblem& problem, int64_t pixel) {
  const core::Volume& x = problem.x;
  float squares = 0;
  read_channels(core::channels_of(x), pixel, 0, x.channels,
                [&](const Run& /*run*/, std::span<const float> values) {
                  for (const float value : values) squares += value * value;
                });
  return 1 / std::sqrt(squares / static_cast<float>(x.channels) + problem.eps);
}

}  // namespace

size_t prepare_workspace_bytes(const core::PrepareProblem& problem) {
  return problem.tables() * problem.x.channels * sizeof(core::ChannelAffine);
}

void prepare(const core::PrepareProblem& problem, std::byte* workspace, int threads) {
  const core::Volume& x = problem.x;
  const std::span tables(reinterpret_cast<core::ChannelAffine*>(workspace), problem.tables() * x.channels);
  run_tasks(threads, problem.tables() * problem.groups, 0, [&](int64_t task, float* /*scratch*/) {
    const int64_t entry = task / problem.groups;
    const int64_t first = task % problem.groups * problem.group_channels();
    const core::Moments moments =
        problem.needs_moments() ? moments_of(problem, entry, first) : core::Moments{};
    for (int64_t channel = first; channel < first + problem.group_channels(); ++channel)
      tables[entry * x.channels + channel] = problem.affine(channel, moments);
  });
  const core::BlockScale scale =
      problem.fp8_scale(std::ranges::max(tables, {}, &core::ChannelAffine::bound_bits).bound_bits);
  if (problem.scale != nullptr) *problem.scale = scale.scale;

  const simd::Kernels& simd = simd::kernels();
  for_each_pixel(problem.out, threads, [&](int64_t entry, const core::Dims3& at) {
    const int64_t pixel = x.index(entry, 0, problem.source_of(at));
    const float inverse = problem.norm == ChannelNorm::rms ? inverse_rms(problem, pixel) : 1;
    const core::ChannelAffine* table = &tables[problem.needs_moments() ? entry * x.channels : 0];
    read_channels(core::channels_of(x), pixel, 0, x.channels, [&](Run run, std::span<float> values) {
      for (const core::ChannelAffine* affine = table + run.column; float& value : values) {
        value = fmaf(value * inverse, affine->gain, affine->shift);
        if (problem.silu) value = core::ActivationRule{}.apply<core::ActivationRule::sigmoid>(value);
        ++affine;
      }
      if (problem.scale != nullptr)
        simd.to_elements(values.data(), run.count, scale, DType::e4m3, problem.given_scale != nullptr);
      run.row = problem.out.index(entry, 0, at);
      write_run(simd, values.data(), core::channels_of(problem.out), run);
    });
  });
}

void phase_filter(const core::PhaseFilterProblem& problem, int threads) {
  const core::MutableVolume& out = problem.out;
  const int64_t filters = problem.filter.elements.outer;
  for_each_pixel(out, threads, [&](int64_t row, const core::Dims3& tap) {
    for (int channel = 0; channel < out.channels; ++channel) {
      core::store(out.data, out.type, out.index(row, channel, tap),
                  problem.element(static_cast<int>(row / filters), row % filters, channel, tap));
    }
  });
}

void interleave(const core::InterleaveProblem& problem, int threads) {
  const simd::Kernels& simd = simd::kernels();
  for_each_pixel(problem.out, threads, [&](int64_t entry, const core::Dims3& at) {
    read_channels(core::channels_of(problem.phases), problem.phase_index(entry, at), 0, problem.out.channels,
                  [&](Run run, std::span<float> values) {
                    if (problem.shortcut.type != DType::none) {
                      run.row = problem.shortcut_index(entry, at);
                      add_run(simd, core::channels_of(problem.shortcut, problem.shortcut_step), run,
                              values.data());
                    }
                    run.row = problem.out.index(entry, 0, at);
                    write_run(simd, values.data(), core::channels_of(problem.out), run);
                  });
  });
}

}  // namespace lowmm::cpu
