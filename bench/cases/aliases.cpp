#include "cases/aliases.hpp"

#include <array>

namespace lowmm::bench {
namespace {

constexpr auto kAliases = std::to_array<Alias>({
    {"bf16_baseline", "bf16", true},
    {"torch_baseline", "bf16", true},
    {"fp32_baseline", "fp32", true},
    {"tf32_baseline", "tf32", true},
    {"scaled_mm", "fp8_tensor", true},
    {"cublas_tensorwise", "fp8_tensor", true},
    {"scaled_mm_rowwise", "fp8_row", true},
    {"cublas_rowwise", "fp8_row", true},
    {"bf16_oss_fast_gemv", "bf16"},
    {"bf16fp8_oss_fast_gemv", "bf16:fp8_tensor"},
    {"cutlass_tensorwise", "fp8_tensor"},
    {"cuda_lite", "fp8_tensor"},
    {"f8f8bf16_conv", "fp8_tensor"},
    {"cutlass_rowwise", "fp8_row"},
    {"triton_rowwise", "fp8_row"},
    {"deepgemm_rowwise", "fp8_row"},
    {"fp8fp8_oss_fast_gemv", "fp8_row"},
    {"cutlass_rowwise_batched", "fp8_row"},
    {"cutlass_blockwise", "fp8_block"},
    {"triton_blockwise", "fp8_block"},
    {"cutlass_groupwise", "fp8_group:fp8_block"},
    {"deepgemm_blockwise", "fp8_group:fp8_block"},
    {"cutlass_bf16i4_rowwise", "bf16:int4z_g128"},
    {"cutlass_bf16i4_preshuffle", "bf16:int4z_g128"},
    {"tinygemm_bf16i4", "bf16:int4z_g128"},
    {"marlin_bf16i4", "bf16:int4_g128"},
    {"machete_bf16i4", "bf16:int4_g128"},
    {"cutlass_f8i4_rowwise", "fp8_row:int4z_g128"},
    {"cutlass_f8i4_preshuffle", "fp8_row:int4_g128"},
    {"cutlass_f4f4bf16", "mxfp4"},
    {"cutlass_nv_f4f4bf16", "nvfp4"},
    {"scaled_mm_nvfp4", "nvfp4"},
    {"scaled_mm_mxfp8", "mxfp8"},
    {"bf16_grouped_stacked", "bf16", false, "stacked"},
    {"triton_bf16_grouped_stacked", "bf16", false, "stacked"},
    {"bf16_grouped_grad", "bf16", false, "dgrad"},
    {"bf16_grouped_wgrad", "bf16", false, "wgrad"},
    {"triton_bf16_grouped_stacked_fuse_scatter_add", "bf16", false, "scatter_add"},
    {"cutlass_bf16_grouped", "bf16", false, "list"},
    {"cutlass_grouped_stacked", "fp8_row", false, "stacked"},
    {"triton_grouped_stacked", "fp8_row", false, "stacked"},
    {"triton_grouped_stacked_fuse_scatter_add", "fp8_row", false, "scatter_add"},
    {"cutlass_rowwise_grouped", "fp8_row", false, "list"},
    {"scaled_grouped_mm_rowwise", "fp8_row", false, "offsets"},
    {"cutlass_groupwise_grouped", "fp8_group:fp8_block", false, "stacked"},
    {"deepgemm_stacked", "fp8_group:fp8_block", false, "stacked"},
    {"deepgemm_masked_stacked", "fp8_group:fp8_block", false, "masked"},
    {"cutlass_bf16i4_grouped_preshuffle", "bf16:int4z_g128", false, "stacked"},
    {"cutlass_f8i4_grouped_preshuffle", "fp8_row:int4_g128", false, "stacked"},
    {"cutlass_f4f4bf16_grouped_stacked", "mxfp4", false, "stacked"},
    {"cutlass_nv_f4f4bf16_grouped_stacked", "nvfp4", false, "stacked"},
    {"cutlass_mx8mx8bf16_grouped_mm_2d_3d", "mxfp8", false, "offsets"},
    {"cutlass_mx8mx8bf16_grouped_mm_2d_2d", "mxfp8", false, "split_k"},
    {"cutlass_mx_f4f4bf16_grouped_mm_2d_3d", "mxfp4", false, "offsets"},
    {"cutlass_mx_f4f4bf16_grouped_mm_2d_2d", "mxfp4", false, "split_k"},
    {"cutlass_nv_f4f4bf16_grouped_mm_2d_3d", "nvfp4", false, "offsets"},
    {"cutlass_nv_f4f4bf16_grouped_mm_2d_2d", "nvfp4", false, "split_k"},
});

}  // namespace

std::span<const Alias> gemm_aliases() { return kAliases; }

}  // namespace lowmm::bench
