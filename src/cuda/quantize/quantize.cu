// Picks a quantizer kernel from a table and launches it.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "cuda/alignment.hpp"
#include "cuda/cuda.hpp"
#include "cuda/quantize/fp8_rule.cuh"
#include "cuda/quantize/kernels.cuh"
#include "cuda/quantize/vectors.cuh"
#include "cuda/runtime/device.hpp"
#include "cuda/runtime/launch.hpp"

namespace lowmm::cuda {
namespace quantizer {
namespace {

constexpr int kSmallTeamCtaThreads = 128;
constexpr int64_t kMaxPartials = 2048;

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

// Declines a block that does not fit.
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

// The first entry for the source that takes the job runs it. Every source holds 128 x 128 in registers.
template <class Rule>
constexpr std::array kEntries{
    Entry{Source::half, run_in_registers<Config<Rule, HalfVector, 4, 256, 5>>},
    Entry{Source::half, run_in_registers<Config<Rule, HalfVector, 8, 512, 2>>},
    Entry{Source::half, run_in_passes<Config<Rule, HalfVector, 4, 256, 4>>},
    Entry{Source::full, run_in_registers<Config<Rule, FloatVector, 4, 512, 2>>},
    Entry{Source::full, run_in_passes<Config<Rule, FloatVector, 2, 256, 4>>},
    Entry{Source::gathered, run_in_registers<Config<Rule, GatheredVector, 4, 512, 1>>},
    Entry{Source::gathered, run_in_passes<Config<Rule, GatheredVector, 2, 256, 3>>},
};

template <class Rule>
void run(const Job& job) {
  const Source source = source_of(job.problem);
  for (const Entry& entry : kEntries<Rule>) {
    if (entry.source == source && entry.run(job)) return;
  }
}

// A cast is the dequantization of an unscaled matrix.
core::DequantizeProblem as_cast(const core::QuantizeProblem& problem) {
  core::Matrix source;
  source.elements = problem.source;
  source.format.element = problem.source.type;
  source.rows = problem.out.rows;
  source.k = problem.out.k;
  return {problem.batch, source, problem.out.elements, problem.device};
}

}  // namespace
}  // namespace quantizer

size_t quantize_workspace_bytes(const Format& format, int64_t /*batch*/, int64_t /*rows*/, int64_t /*k*/) {
  return quantizer::may_share_blocks(format) ? quantizer::kMaxPartials * sizeof(uint32_t) : 0;
}

void quantize(const core::QuantizeProblem& problem, const Context& context) {
  if (!problem.out.format.scaled) {
    dequantize(quantizer::as_cast(problem), context);
    return;
  }
  if (blocks_of(problem.out, problem.batch).count() == 0) return;
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const DeviceGuard guard(problem.device.index);
  quantizer::run<quantizer::Fp8Rule>({problem, device, context});
}

}  // namespace lowmm::cuda
