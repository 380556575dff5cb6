// Turns a problem and its plan into a kernel's argument.
#include "cuda/hopper/params.hpp"

#include <algorithm>
#include <optional>

#include "cuda/hopper/tensor_map.hpp"
#include "plan/traits.hpp"

namespace lowmm::cuda::hopper {
namespace {

using ptx::MmaType;

// The matrix's first `used_rows`. Boxes start at multiples of `box_rows`, unless groups shift them.
TmaOperand tma_operand_of(const core::Matrix& matrix, int64_t batch, int64_t used_rows, int box_rows,
                          int boxes, bool shifted, MapElement element) {
  const core::Array& elements = matrix.elements;
  const int64_t bytes = core::element_bytes(elements.type);
  const bool batched = elements.batch_stride != 0;
  const int64_t matrices = batched ? batch : 1;
  TmaOperand operand{};
  operand.constant = matrix.constant;
  const auto make_maps = [&](int64_t rows, const auto& map_for) {
    operand.rows = shifted ? INT32_MAX : static_cast<int>(rows);
    const auto edge_rows = static_cast<int>(shifted ? 0 : rows % box_rows);
    const bool one_share = edge_rows == rows;
    operand.map = map_for(one_share ? edge_rows : box_rows);
    if (edge_rows != 0 && !one_share) operand.edge_map = map_for(edge_rows);
  };
  if (matrix.packing == Packing::plain) {
    make_maps(used_rows, [&](int rows) {
      return make_tensor_map(elements.data, {matrix.k * bytes, used_rows, matrices},
                             elements.row_stride * bytes, elements.batch_stride * bytes, rows, element);
    });
    operand.x_step = width_in(element, boxes * planning::kStageBytes);
    operand.z_batch = batched ? 1 : 0;
  } else if (matrix.packing == core::kAtomPacking) {
    const core::AtomLayout layout = matrix.atom_layout();
    const int64_t atoms = ceil_div(used_rows, core::AtomLayout::kRows);
    make_maps(atoms * core::AtomLayout::kRows, [&](int rows) {
      return make_atom_map(elements.data, {layout.atom_bytes(), atoms, layout.k_blocks * matrices},
                           layout.atom_offset(0, core::AtomLayout::kDepth), rows / core::AtomLayout::kRows);
    });
    operand.z_step = 1;
    operand.z_batch = batched ? static_cast<int>(layout.k_blocks) : 0;
    operand.row_shift = trailing_zeros(core::AtomLayout::kRows);
  } else {
    static_assert(core::KBlockLayout::kKBlockBytes == planning::kStageBytes);
    const core::KBlockLayout layout = matrix.k_block_layout();
    make_maps(used_rows, [&](int rows) {
      return make_tensor_map(elements.data,
                             {planning::kStageBytes, round_up(used_rows, core::KBlockLayout::kRowMultiple),
                              layout.k_blocks * matrices},
                             layout.offset(1, 0), layout.offset(0, planning::kStageBytes), rows, element);
    });
    operand.z_step = 1;
    operand.z_batch = batched ? static_cast<int>(layout.k_blocks) : 0;
  }
  return operand;
}

// An MN-major operand, as TransposedCursor describes it.
TmaOperand transposed_operand_of(const core::Matrix& matrix, int64_t batch, bool groups_divide_k) {
  constexpr int kBoxSize = planning::kStageBytes / 2;
  const core::Array& elements = matrix.elements;
  const int64_t pitch = 2 * elements.column_stride;
  TmaOperand operand{};
  operand.constant = matrix.constant;
  operand.rows = INT32_MAX;
  operand.z_batch = elements.batch_stride != 0 ? 1 : 0;
  operand.map =
      groups_divide_k
          ? make_tensor_map(elements.data, {2 * matrix.rows, kBoxSize, matrix.k}, pitch, pitch, kBoxSize)
          : make_tensor_map(elements.data, {2 * matrix.rows, matrix.k, operand.z_batch != 0 ? batch : 1},
                            pitch, 2 * elements.batch_stride, kBoxSize);
  return operand;
}

template <class Void>
bool takes_quads(const core::BasicArray<Void>& array) {
  const size_t quad_bytes = size_t{4} * core::element_bytes(array.type);
  return array.column_stride == 1 && array.row_stride % 4 == 0 && array.batch_stride % 4 == 0 &&
         reinterpret_cast<uintptr_t>(array.data) % quad_bytes == 0;
}

Scales scales_from(const core::Array& array) {
  const int bytes = array.present() ? core::element_bytes(array.type) : 0;
  return {.data = static_cast<const std::byte*>(array.data),
          .batch_stride = bytes * array.batch_stride,
          .row_stride = bytes * array.row_stride,
          .step_stride = bytes * array.column_stride,
          .row_shift = 0,
          .quads = false,
          .bytes = 0};
}

// A stage's four E8M0 bytes load as one word if their layout allows, and are gathered otherwise.
Scales e8m0_scales_of(const core::Matrix& matrix) {
  const auto blocks = static_cast<int>(ceil_div(matrix.k, matrix.format.block_k));
  const core::Array& bytes = matrix.scales;
  if (blocks % 4 != 0 || !takes_quads(bytes)) {
    Scales gathered = scales_from(bytes);
    gathered.bytes = blocks;
    return gathered;
  }
  const core::Array words{bytes.data, DType::f32, bytes.batch_stride / 4, bytes.row_stride / 4, 1};
  Scales scales = scales_from(words);
  scales.quads = blocks % 16 == 0 && takes_quads(words);
  return scales;
}

// The operand's block scales (`along_k`) or epilogue scales. Dequantizers read 4-bit weights' block scales.
Scales scales_of(const core::Matrix& matrix, bool along_k) {
  if (core::is_4bit(matrix.format.element)) return along_k ? Scales{} : scales_from(matrix.global_scale);
  if (!matrix.format.scaled || (matrix.format.block_k != 0) != along_k) return {};
  if (matrix.format.narrow_scale == DType::e8m0) return e8m0_scales_of(matrix);
  const int64_t block_rows = matrix.format.block_rows;
  Scales scales = scales_from(matrix.scales);
  if (block_rows == 0) scales.row_stride = 0;
  scales.row_shift = block_rows == 0 ? 0 : trailing_zeros(block_rows);
  // 16-byte copies bypass L1, which is slow where all the rows of a block ask for the same scales.
  scales.quads = along_k && block_rows == 1 && ceil_div(matrix.k, matrix.format.block_k) % 4 == 0 &&
                 takes_quads(matrix.scales);
  return scales;
}

// A tensor map of the block scales, if each row has its own and their layout suits TMA.
std::optional<CUtensorMap> block_scale_map_of(const core::Matrix& matrix, int64_t batch, int64_t rows,
                                              int box_rows) {
  if (matrix.format.block_k == 0 || matrix.format.block_rows != 1) return {};
  const core::Array& scales = matrix.scales;
  const int64_t blocks = ceil_div(matrix.k, matrix.format.block_k);
  if (!planning::fits_map(scales, batch, rows, blocks)) return {};
  return make_block_scale_map(scales.data, {blocks, rows, scales.batch_stride != 0 ? batch : 1},
                              4 * scales.row_stride, 4 * scales.batch_stride, box_rows);
}

Dequantizer dequantizer_of(const core::Matrix& w, DType tokens, const planning::HopperKernel& kernel) {
  const Format& format = w.format;
  if (format.element == DType::i8) return Dequantizer::int8;
  if (format.element == DType::e4m3)
    return format.block_k == 0 ? Dequantizer::e4m3 : Dequantizer::e4m3_blocks;
  if (format.element == DType::e2m1)
    return format.narrow_scale == DType::e8m0 ? Dequantizer::mxfp4 : Dequantizer::nvfp4;
  const bool any_type = kernel.may_use_mma_sync() && !format.offset;
  if (format.block_k == 0 || (w.scales.type != tokens && !any_type) ||
      (format.offset && w.offsets.type != tokens))
    return Dequantizer::int4_mixed;
  return format.block_k == core::AtomLayout::kDepth ? Dequantizer::int4_g128 : Dequantizer::int4_groups;
}

MmaType mma_type(DType rows, DType columns) {
  if (columns == DType::bf16) return MmaType::bf16;
  if (columns == DType::f16) return MmaType::f16;
  if (columns == DType::f32) return MmaType::tf32;
  if (columns == DType::i8) return MmaType::i8;
  if (rows == DType::e4m3) return columns == DType::e4m3 ? MmaType::e4m3_e4m3 : MmaType::e4m3_e5m2;
  return columns == DType::e4m3 ? MmaType::e5m2_e4m3 : MmaType::e5m2_e5m2;
}

}  // namespace

Params params_of(const core::GemmProblem& problem, const planning::HopperLaunch& plan) {
  const planning::HopperKernel& tile = plan.config();
  const core::MutableArray& out = problem.out.values;
  const DType a = plan.upcasts ? DType::bf16 : problem.a.elements.type;
  const DType w = problem.w.elements.type;

  Params params{};
  using enum planning::HopperKernel::Source;
  params.upcasts = plan.upcasts;
  if (plan.upcasts) {
    params.narrow_tokens = {Rows::of(problem.a), SmallDivisor(problem.m),
                            Gain::of(problem, /*upcasts_weights=*/false)};
  } else if (tile.source == transposed) {
    params.tokens = transposed_operand_of(problem.a, problem.batch, plan.num_groups > 0);
  } else if (tile.source != windows && tile.source != halo && !plan.gathers) {
    params.tokens =
        tma_operand_of(problem.a, problem.batch, problem.m, plan.token_share(), tile.token_boxes(),
                       /*shifted=*/plan.num_groups > 0, map_element(a, tile));
  }
  params.weights =
      tile.source >= transposed_weights
          ? transposed_operand_of(problem.w, problem.batch, tile.source == transposed && plan.num_groups > 0)
          : tma_operand_of(problem.w, problem.batch, problem.n,
                           std::min(plan.weight_share(), tile.weight_run()), 1,
                           /*shifted=*/false, map_element(w, tile));
  params.tokens.share = plan.token_share();
  params.weights.share = plan.weight_share();
  params.weights.evict_first = plan.evict_first;
  params.weights.receivers = (1U << plan.cluster_m) - 1;
  for (int i = 0; i < plan.cluster_n; ++i) params.tokens.receivers |= 1U << i * plan.cluster_m;
  const int64_t columns = tile.ending == planning::HopperKernel::gated ? problem.n / 2 : problem.n;
  // BoxStore::clipped() describes the tensor map of clipped stores.
  params.clips_stores = plan.tma_store && plan.num_groups > 0 && out.batch_stride == 0;
  const int box_rows = std::min(tile.block_m, 64);
  if (params.clips_stores) {
    const int64_t pitch = 2 * (problem.m > 1 ? out.row_stride : columns);
    const auto* before =
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(out.data) - box_rows * pitch);
    params.out_map = make_tensor_map(before, {2 * columns, box_rows, problem.m + 1}, pitch, pitch, box_rows);
  } else if (plan.tma_store && tile.source != halo) {
    params.out_map =
        make_tensor_map(out.data, {2 * columns, problem.m, out.batch_stride != 0 ? problem.batch : 1},
                        2 * out.row_stride, 2 * out.batch_stride, box_rows);
    params.out_batch = out.batch_stride != 0 ? 1 : 0;
  }
  params.scheduler = Scheduler::of(plan, problem.batch, problem.m, problem.n,
                                   tile.dequantizes() ? problem.k : problem.k * core::element_bytes(a));
  params.shared = plan.shared_layout();

  params.working_ctas = plan.clusters * plan.cluster_ctas();
  params.n = static_cast<int>(problem.n);
  params.token_row_bytes = static_cast<int>(problem.k * core::element_bytes(a));
  params.stages = plan.stages;
  params.staging = plan.staging;
  params.pace_cycles = problem.w.constant ? plan.pace_cycles : 0;
  params.mma_type = tile.swap_ab ? mma_type(w, a) : mma_type(a, w);
  if (tile.dequantizes()) {
    params.weight_bytes = plan.weight_bytes();
    params.dequantizer = dequantizer_of(problem.w, a, tile);
    params.atoms = {AtomScales::of(problem.w), plan.atom_bytes, problem.w.scales, problem.w.offsets};
  }
  params.tma_store = plan.tma_store;
  params.quad_store = takes_quads(out);
  params.plain_store =
      params.quad_store && problem.n % 4 == 0 && !(problem.out.accumulate && out.type == DType::f32);
  params.planar_store = out.row_stride == 1 && !problem.out.accumulate;
  params.split_k_epilogue = plan.split_k_epilogue;
  params.reuse_ring = plan.reuse_ring;
  params.pdl_early = plan.pdl_early;
  params.a_block_scales = scales_of(problem.a, true);
  params.w_block_scales = scales_of(problem.w, true);
  if (!plan.upcasts) {
    params.token_scales = scales_of(problem.a, false);
    params.weight_scales = scales_of(problem.w, false);
  }
  params.bias = problem.out.bias;
  params.has_epilogue_scales = plan.upcasts || params.token_scales.data != nullptr ||
                               params.weight_scales.data != nullptr || params.bias.present();
  params.has_block_scales = params.a_block_scales.data != nullptr || params.w_block_scales.data != nullptr;
  if (tile.tma_block_scales()) {
    const auto map = block_scale_map_of(tile.swap_ab ? problem.w : problem.a, problem.batch,
                                        tile.swap_ab ? problem.n : problem.m, tile.rows());
    params.has_block_scale_map = map.has_value();
    if (map) params.block_scale_map = *map;
  }
  params.out = problem.out;
  params.out.bias = {};
  return params;
}

}  // namespace lowmm::cuda::hopper
