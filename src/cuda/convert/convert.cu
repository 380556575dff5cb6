// Launches the conversions of planning::ConvertLaunch. The two smallest kernels are here too.
#include <algorithm>
#include <cstdint>

#include "cuda/convert/convert.hpp"
#include "cuda/convert/mx_to_rowwise.cuh"
#include "cuda/convert/mxfp8_to_bf16.cuh"
#include "cuda/convert/upcast.cuh"
#include "cuda/cuda.hpp"
#include "cuda/element.cuh"
#include "cuda/grid_stride.cuh"

namespace lowmm::cuda {
namespace conversion {
namespace {

using planning::Converted;
using planning::ConvertLaunch;

// INT4 codes are FP8 values as they are. A piece's scales follow, one for each of its first lanes.
__global__ void __launch_bounds__(kPieceThreads, 8)
    recode(const __grid_constant__ Job job, const __grid_constant__ core::Matrix from) {
  ptx::launch_dependents_and_wait();
  constexpr int kColumns = kManyVectors * kWarpColumns;
  constexpr int kGroup = core::AtomLayout::kDepth;
  int piece = first_piece<kPieceThreads>();
  for_each_piece<kPieceThreads>(job, piece, [&](const Piece& at) {
    const RowReader<DType::i4, true> reader(job.from, at.batch, at.row);
    const int group = at.index * (kColumns / kGroup) + static_cast<int>(threadIdx.x % 32);
    const int groups = ceil_div(static_cast<int>(reader.k()), kGroup);
    const bool has_scale = threadIdx.x % 32 < kColumns / kGroup && group < groups;
    const float scale = has_scale ? scale_at(from, at.batch, at.row, int64_t{group} * kGroup) : 0;
    for_each_vector<kManyVectors>(reader, at.index * kColumns, [&](uint32_t column, const auto& vector) {
      *reinterpret_cast<uint4*>(job.to + at.number * job.row_bytes + column) = reader.small_e4m3(vector);
    });
    if (has_scale) job.scales[int64_t{at.number} * groups + group] = scale * kSmallE4m3Factor;
  });
}

// FP32 to three BF16 parts, each truncated, so they add up exactly and none overflows. A piece is a pair.
__global__ void __launch_bounds__(kStrideThreads)
    split_bf16x3(const core::Array from, int64_t k, const core::MutableArray to, const Extent pieces) {
  ptx::launch_dependents_and_wait();
  constexpr int kStagePairs = core::AtomLayout::kDepth / 2;
  for_each_position(pieces, [&](const Position& at) {
    const auto element = [&](int64_t column) {
      return column < k ? static_cast<const float*>(from.data)[from.index(at.batch, at.row, column)] : 0.0F;
    };
    float2 rest{element(2 * at.column), element(2 * at.column + 1)};
    uint32_t* pairs = static_cast<uint32_t*>(to.data) + to.index(at.batch, at.row, 0) / 2 +
                      at.column / kStagePairs * kStagePairs * planning::kFp32Parts + at.column % kStagePairs;
#pragma unroll
    for (int part = planning::kFp32Parts - 1; part >= 0; --part) {
      const uint32_t pair = __byte_perm(__float_as_uint(rest.x), __float_as_uint(rest.y), 0x7632);
      pairs[part * kStagePairs] = pair;
      const float2 taken = upcast_pair(pair, DType::bf16);
      rest = {rest.x - taken.x, rest.y - taken.y};
    }
  });
}

// Launches one conversion.
struct Converter {
  const core::GemmProblem& problem;
  const ConvertLaunch& plan;
  const planning::DeviceModel& device;
  const Context& context;

  std::byte* at(int64_t offset) const { return context.workspace.data() + offset; }

  core::MutableArray elements_of(const Converted& to, int64_t rows) const {
    return {at(to.elements_at), to.format.element, to.matrices > 1 ? rows * to.pitch : 0, to.pitch, 1};
  }

  core::Matrix result_of(const core::Matrix& from, const Converted& to) const {
    if (!to.present()) return from;
    const core::MutableArray elements = elements_of(to, from.rows);
    core::Matrix matrix;
    matrix.elements = {elements.data, elements.type, elements.batch_stride, elements.row_stride, 1};
    matrix.format = to.format;
    matrix.rows = from.rows;
    matrix.k = to.k;
    // A scale for a whole matrix differs through the batch even where the matrix is shared.
    if (to.format.scaled && to.format.block_rows == 0)
      matrix.scales = {at(to.scales_at), DType::f32, 1, 0, 0};
    const int64_t blocks = block_count(to.k, to.format.block_k);
    if (to.format.block_rows == 1)
      matrix.scales = {at(to.scales_at), DType::f32, to.matrices > 1 ? from.rows * blocks : 0, blocks, 1};
    return matrix;
  }

  Jobs jobs(int64_t piece_columns) const {
    const int64_t row_pieces = ceil_div(problem.k, piece_columns);
    const auto job = [&](const core::Matrix& from, const Converted& to) -> Job {
      return {to.present() ? Rows::of(from) : Rows{},
              at(to.elements_at),
              reinterpret_cast<float*>(at(to.scales_at)),
              core::bytes_of(to.format.element, to.pitch),
              SmallDivisor(from.rows),
              SmallDivisor(row_pieces),
              to.present() ? static_cast<int>(to.matrices * from.rows * row_pieces) : 0,
              static_cast<uint32_t>(piece_columns)};
    };
    return {job(problem.a, plan.a), job(problem.w, plan.w)};
  }

  // The CTAs are persistent, so that the next kernel can start under PDL, and a skipped launch costs little.
  LaunchShape warps_over(const Jobs& jobs, int spare_ctas, int threads, int most) const {
    const int ctas = ceil_div(jobs.a.pieces + jobs.w.pieces, threads / 32) + spare_ctas;
    return {.grid = striding_grid(std::min(ctas, most), device),
            .block = dim3(threads),
            .dependent = true,
            .max_shared_carveout = threads == kPieceThreads};
  }

  void launch_upcast() const {
    const int most = 8 * device.processors;
    const bool few = !plan.w.present() && jobs(kWarpColumns).a.pieces <= most * (kPieceThreads / 32);
    const Jobs all = jobs(int64_t{few ? kFewVectors : kManyVectors} * kWarpColumns);
    launch_kernel(few ? upcast<kFewVectors> : upcast<kManyVectors>, warps_over(all, 1, kPieceThreads, most),
                  context.stream, all, ConditionFlags::of(plan.condition, at(0)),
                  Gain::of(problem, plan.w.present()), static_cast<int>(problem.batch));
  }

  void launch_mx_to_rowwise() const {
    // Tokens alone are too few to fill the GPU by whole rows.
    const Jobs all = jobs(plan.w.present() ? problem.k : int64_t{kManyVectors} * kWarpColumns);
    launch_kernel(
        problem.w.format.element == DType::e2m1 ? mx_to_rowwise<DType::e2m1> : mx_to_rowwise<DType::e4m3>,
        warps_over(all, 0, kRowwiseThreads,
                   std::min(planning::kRowwiseFlags, kRowwiseCtasPerSm * device.processors)),
        context.stream, all, static_cast<void*>(at(0)));
  }

  void launch_mxfp8_to_bf16() const {
    const Jobs all = jobs(int64_t{kManyVectors} * kWarpColumns);
    launch_kernel(mxfp8_to_bf16,
                  warps_over(all, 0, kRowwiseThreads,
                             std::min(planning::kRowwiseFlags, kRowwiseCtasPerSm * device.processors)),
                  context.stream, all, static_cast<void*>(at(0)));
  }

  void launch_recode() const {
    const Jobs all = jobs(int64_t{kManyVectors} * kWarpColumns);
    launch_kernel(recode, warps_over(all, 0, kPieceThreads, 8 * device.processors), context.stream, all.w,
                  problem.w);
  }

  void launch_bf16x3() const {
    const Extent pieces(plan.a.matrices, problem.m, round_up(problem.k, core::AtomLayout::kDepth) / 2);
    LaunchShape shape = stride_over(pieces, device, /*dependent=*/true);
    shape.max_shared_carveout = true;
    launch_kernel(split_bf16x3, shape, context.stream, problem.a.elements, problem.k,
                  elements_of(plan.a, problem.m), pieces);
  }
};

}  // namespace
}  // namespace conversion

core::GemmProblem convert(const core::GemmProblem& problem, const planning::ConvertLaunch& plan,
                          const planning::DeviceModel& device, const Context& context) {
  using planning::ConvertLaunch;
  const conversion::Converter converter{problem, plan, device, context};
  core::GemmProblem result = problem;
  result.a = converter.result_of(problem.a, plan.a);
  result.w = converter.result_of(problem.w, plan.w);
  switch (plan.kind) {
    case ConvertLaunch::upcast:
      converter.launch_upcast();
      result.w.global_scale = {};
      break;
    case ConvertLaunch::mx_to_rowwise: converter.launch_mx_to_rowwise(); break;
    case ConvertLaunch::recode: converter.launch_recode(); break;
    case ConvertLaunch::split_bf16x3: converter.launch_bf16x3(); break;
    case ConvertLaunch::dequantize: converter.launch_mxfp8_to_bf16(); break;
  }
  return result;
}

}  // namespace lowmm::cuda
