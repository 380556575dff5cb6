// Picks a quantizer kernel from a table and launches it.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "cuda/alignment.hpp"
#include "cuda/cuda.hpp"
#include "cuda/linear/linear.hpp"
#include "cuda/quantize/fp8_rule.cuh"
#include "cuda/quantize/general_rule.cuh"
#include "cuda/quantize/kernels.cuh"
#include "cuda/quantize/microscaled.cuh"
#include "cuda/quantize/vectors.cuh"
#include "cuda/runtime/device.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace quantizer {
namespace {

constexpr int kSmallTeamCtaThreads = 128;
constexpr int64_t kMaxPartials = 2048;
constexpr int64_t kMostHeldColumns = 16384;  // by quantize_in_registers()

struct Job {
  const core::QuantizeProblem& problem;
  const planning::DeviceModel& device;
  const Context& context;

  Tiling tiling(const Capacity& capacity) const {
    return {problem.out.format, problem.batch, problem.out.rows, problem.out.k, capacity};
  }
};

template <class Config>
constexpr Capacity kCapacity{Config::kVectors, Config::kMaxThreads};

// Returns false for a block that does not fit in registers.
template <class Config>
bool run_in_registers(const Job& job) {
  const Tiling tiling = job.tiling(kCapacity<Config>);
  if (tiling.tiles_per_block() > 1) return false;
  const int team = tiling.team_threads();
  const int teams_per_cta = team > kWarpThreads ? 1 : kSmallTeamCtaThreads / team;
  const auto team_shift = static_cast<int>(std::bit_width(static_cast<unsigned>(team - 1)));
  const LaunchShape shape{.grid = striding_grid(ceil_div(tiling.tiles().count(), teams_per_cta), job.device),
                          .block = dim3(team * teams_per_cta),
                          .dependent = true};
  launch_kernel(quantize_in_registers<Config>, shape, job.context.stream, job.problem, tiling, team_shift,
                teams_per_cta);
  return true;
}

// Only blocks that span a matrix are few and large enough to need several CTAs each.
bool may_share_blocks(const Format& format) { return format.scaled && format.block_rows == 0; }

template <class Config>
bool run_in_passes(const Job& job) {
  const Tiling tiling = job.tiling(kCapacity<Config>);
  const Extent blocks = blocks_of(job.problem.out, job.problem.batch);
  const bool search = !job.problem.given_scales.present();
  int64_t parts = 1;
  if (may_share_blocks(job.problem.out.format)) {
    const int ctas_per_sm = Config::kMinCtas * Config::kMaxThreads / tiling.team_threads();
    const int64_t resident = std::min(kMaxPartials, int64_t{job.device.processors} * ctas_per_sm);
    parts = std::clamp<int64_t>(resident / blocks.count(), 1, tiling.tiles_per_block());
  }
  const LaunchShape shape{.grid = striding_grid(blocks.count() * parts, job.device),
                          .block = dim3(tiling.team_threads()),
                          .dependent = true};
  const auto launch = [&](uint32_t* partials, bool searches, bool casts) {
    launch_kernel(quantize_in_passes<Config>, shape, job.context.stream, job.problem, tiling,
                  Passes{blocks, Divisor(parts), partials, searches, casts});
  };
  if (search && parts > 1) {
    auto* partials = reinterpret_cast<uint32_t*>(job.context.workspace.data());
    launch(partials, /*searches=*/true, /*casts=*/false);
    launch(partials, /*searches=*/false, /*casts=*/true);
  } else {
    launch(nullptr, search, /*casts=*/true);
  }
  return true;
}

// Returns false for other formats, and for rows that are not whole runs.
template <DType kElement, DType kScale, int kBlock>
bool run_microscaled(const Job& job) {
  const core::MutableMatrix& out = job.problem.out;
  if (out.format.element != kElement || out.format.narrow_scale != kScale || out.k % kRunElements != 0 ||
      !rows_aligned(out, sizeof(uint4)))
    return false;
  const Extent runs(job.problem.batch, out.rows, out.k / kRunElements);
  launch_kernel(quantize_microscaled<kElement, kScale, kBlock>,
                stride_over(runs, job.device, /*dependent=*/true), job.context.stream, job.problem, runs);
  return true;
}

enum class Source : uint8_t { half, full, gathered };

Source source_of(const core::QuantizeProblem& problem) {
  const int out_vector_bytes = bit_width(problem.out.elements.type) * kVectorElements / 8;
  if (problem.out.k % kVectorElements != 0 || !rows_aligned(problem.source, sizeof(uint4)) ||
      !rows_aligned(problem.out, out_vector_bytes)) {
    return Source::gathered;
  }
  return problem.source.type == DType::f32 ? Source::full : Source::half;
}

struct Entry {
  Source source;
  bool (*run)(const Job&);
};

// The first entry for the source that takes the job runs it, and a gathered one serves any source.
// Every source holds 128 x 128 in registers.
constexpr std::array kFp8Entries{
    Entry{Source::half, run_in_registers<Config<Fp8Rule, HalfVector, 4, 256, 5>>},
    Entry{Source::half, run_in_registers<Config<Fp8Rule, HalfVector, 8, 512, 2>>},
    Entry{Source::half, run_in_passes<Config<Fp8Rule, HalfVector, 4, 256, 4>>},
    Entry{Source::full, run_in_registers<Config<Fp8Rule, FloatVector, 4, 512, 2>>},
    Entry{Source::full, run_in_passes<Config<Fp8Rule, FloatVector, 2, 256, 4>>},
    Entry{Source::gathered, run_in_registers<Config<Fp8Rule, GatheredVector, 4, 512, 1>>},
    Entry{Source::gathered, run_in_passes<Config<Fp8Rule, GatheredVector, 2, 256, 3>>},
};

constexpr std::array kGeneralEntries{
    Entry{Source::half, run_microscaled<DType::e4m3, DType::e8m0, 32>},
    Entry{Source::half, run_microscaled<DType::e2m1, DType::e8m0, 32>},
    Entry{Source::half, run_microscaled<DType::e2m1, DType::e4m3, 16>},
    Entry{Source::half, run_in_registers<Config<GeneralRule, HalfVector, 4, 512, 2>>},
    Entry{Source::half, run_in_passes<Config<GeneralRule, HalfVector, 2, 256, 3>>},
    Entry{Source::gathered, run_in_registers<Config<GeneralRule, GatheredVector, 2, 512, 1>>},
    Entry{Source::gathered, run_in_passes<Config<GeneralRule, GatheredVector, 1, 256, 3>>},
};

constexpr std::array kGlobalScaleEntries{
    Entry{Source::half, run_in_passes<Config<GlobalScaleRule, HalfVector, 4, 256, 4>>},
    Entry{Source::gathered, run_in_passes<Config<GlobalScaleRule, GatheredVector, 2, 256, 3>>},
};

void run(std::span<const Entry> entries, const Job& job) {
  const Source source = source_of(job.problem);
  for (const Entry& entry : entries) {
    if ((entry.source == source || entry.source == Source::gathered) && entry.run(job)) return;
  }
}

// The global scale takes the place of the scales, under a format whose block spans the matrix.
core::QuantizeProblem global_scale_search(core::QuantizeProblem problem) {
  problem.out.format = {.element = problem.out.format.element, .scaled = true};
  problem.out.scales = problem.out.global_scale;
  return problem;
}

// A cast is the dequantization of an unscaled matrix.
core::DequantizeProblem as_cast(const core::QuantizeProblem& problem) {
  const core::Matrix source{problem.source, {}, {problem.source.type}, problem.out.rows, problem.out.k};
  return {problem.batch, source, problem.out.elements, problem.device};
}

}  // namespace
}  // namespace quantizer

size_t quantize_workspace_bytes(const Format& format) {
  return quantizer::may_share_blocks(format) || format.global ? quantizer::kMaxPartials * sizeof(uint32_t)
                                                              : 0;
}

void quantize(const core::QuantizeProblem& problem, const Context& context) {
  if (!problem.out.format.scaled) return dequantize(quantizer::as_cast(problem), context);
  if (blocks_of(problem.out, problem.batch).count() == 0) return;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const Format& format = problem.out.format;
  if (format.element == DType::i8 && format.block_rows == 1 && format.block_k == 0 && problem.batch == 1 &&
      problem.out.k > quantizer::kMostHeldColumns)
    return normalize({problem, {}}, device, context);  // whose larger CTAs still hold the row
  if (problem.out.format.global && !problem.given_global_scale.present()) {
    quantizer::run(quantizer::kGlobalScaleEntries,
                   {quantizer::global_scale_search(problem), device, context});
  }
  if (core::is_16bit_or_fp8(problem.out.format)) {
    quantizer::run(quantizer::kFp8Entries, {problem, device, context});
  } else {
    quantizer::run(quantizer::kGeneralEntries, {problem, device, context});
  }
}

}  // namespace lowmm::cuda
