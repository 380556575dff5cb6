// The quantizers read along K. An MN-major source goes to the kernel that quantizes a transpose, if that has
// its format and options, and is otherwise first transposed into the workspace, in chunks.
#include "cuda/quantize/transposed_source.hpp"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/sizes.hpp"
#include "core/window.hpp"
#include "cuda/convert/rewrite.hpp"
#include "cuda/cuda.hpp"
#include "cuda/quantize/transposed.hpp"
#include "cuda/runtime/context_guard.hpp"
#include "plan/workspace.hpp"

namespace lowmm::cuda {
namespace {

constexpr int64_t kLeastElements = 1 << 18;  // below it, a launch costs more than the strided reads
constexpr int64_t kChunkRows = 128;          // no block of scales is taller

struct Chunk {
  int64_t batch;
  int64_t rows;
  int64_t pitch;

  int64_t bytes(DType type) const { return core::capped_product(batch * rows, core::bytes_of(type, pitch)); }
};

// A scale for the whole matrix needs all of it.
Chunk chunk_of(DType type, const Format& format, int64_t batch, int64_t rows, int64_t k) {
  const int64_t pitch = round_up(k, 64);
  const int64_t fitting = static_cast<int64_t>(planning::kMaxWorkspaceBytes) / core::bytes_of(type, pitch);
  if (fitting >= rows) return {std::min(batch, fitting / rows), rows, pitch};
  const bool whole = format.block_rows == 0 || format.global;
  return {1, whole ? rows : std::min(rows, std::max(fitting / kChunkRows, int64_t{1}) * kChunkRows), pitch};
}

std::optional<core::TransposedProblem> as_transposed(const core::QuantizeProblem& problem, size_t room) {
  const core::MutableMatrix& out = problem.out;
  if (!core::is_fp8(out.format.element) || out.format.scale_type() != DType::f32 ||
      problem.amax_cap != nullptr || problem.given_scales.present())
    return {};
  core::TransposedProblem transposed{.batch = problem.batch,
                                     .rows = out.k,
                                     .k = out.rows,
                                     .source = problem.source,
                                     .outputs = {core::MutableMatrix{}, out},
                                     .groups = {},
                                     .device = problem.device};
  std::swap(transposed.source.row_stride, transposed.source.column_stride);
  if (!moves_whole_vectors(transposed) || quantize_transposed_workspace_bytes(transposed) > room) return {};
  return transposed;
}

}  // namespace

size_t transposing_bytes(const core::Array& source, const Format& format, int64_t batch, int64_t rows,
                         int64_t k) {
  if (!format.scaled || source.row_stride != 1 || source.column_stride == 1 ||
      batch * rows * k < kLeastElements)
    return 0;
  // Fewer rows never need more.
  const Chunk chunk = chunk_of(source.type, format, batch, rows, k);
  const int64_t whole = Chunk{batch, rows, chunk.pitch}.bytes(source.type);
  return round_up(std::max(chunk.bytes(source.type), std::min<int64_t>(whole, planning::kMaxWorkspaceBytes)),
                  planning::kWorkspaceAlignment);
}

void quantize_mn_major(const core::QuantizeProblem& problem, const Context& context) {
  if (const auto transposed = as_transposed(problem, context.workspace.size()))
    return quantize_transposed(*transposed, context);
  const planning::DeviceModel device = device_model(problem.device.index, context.max_sms);
  const ContextGuard guard(problem.device.index);
  const core::MutableMatrix& out = problem.out;
  const DType type = problem.source.type;
  const Chunk full = chunk_of(type, out.format, problem.batch, out.rows, out.k);
  const core::MutableArray copy{context.workspace.data(), type, full.rows * full.pitch, full.pitch, 1};
  Context rest = context;
  rest.workspace = context.workspace.subspan(round_up(full.bytes(type), planning::kWorkspaceAlignment));
  for (int64_t batch = 0; batch < problem.batch; batch += full.batch) {
    for (int64_t row = 0; row < out.rows; row += full.rows) {
      core::QuantizeProblem chunk = problem;
      chunk.batch = std::min(full.batch, problem.batch - batch);
      chunk.source = core::read_only(copy);
      chunk.out.rows = std::min(full.rows, out.rows - row);
      chunk.out.elements = core::starting_at(out.elements, batch, row, 0);
      chunk.out.scales = core::starting_at(out.scales, batch, out.row_block(row), 0);
      chunk.out.offsets = core::starting_at(out.offsets, batch, out.row_block(row), 0);
      chunk.out.global_scale = core::starting_at(out.global_scale, batch, 0, 0);
      chunk.given_scales = core::starting_at(problem.given_scales, batch, out.row_block(row), 0);
      chunk.given_global_scale = core::starting_at(problem.given_global_scale, batch, 0, 0);
      const core::Matrix source{
          core::starting_at(problem.source, batch, row, 0), {}, {type}, chunk.out.rows, out.k};
      copy_codes({source, chunk.batch, source.rows}, copy, device, context);
      quantize(chunk, rest);
    }
  }
}

}  // namespace lowmm::cuda
