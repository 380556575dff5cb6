if(NOT LOWMM_HAS_CUDA)
  lowmm_add_part(lowmm_cuda without_cuda.cpp)
  return()
endif()

lowmm_add_part(lowmm_cuda
  conv/copy_windows.cu
  conv/filter.cu
  conv/gather_windows.cu
  conv/interleave.cu
  conv/planar_copy.cu
  conv/portable_conv.cu
  conv/prepare.cu
  conv/quantize_volume.cu
  convert/convert.cu
  convert/pack_atoms.cu
  convert/rewrite.cu
  convert/row_scales.cu
  grouped/group_table.cu
  grouped/sort.cu
  linear/epilogue.cu
  linear/normalize.cu
  moe/activate.cu
  moe/combine.cu
  moe/gather.cu
  moe/route.cu
  naive.cu
  portable/atom_kernels.cu
  portable/gemm.cpp
  portable/list.cu
  portable/panel_kernels.cu
  portable/reduce.cu
  portable/thin.cu
  portable/typed_kernels.cu
  quantize/lookup.cu
  quantize/quantize.cu
  quantize/reorder.cu
  quantize/transposed.cu
  quantize/transposed_source.cpp
  runtime/context_guard.cpp
  runtime/device.cpp
  runtime/launch.cpp
  skinny/bf16_experts.cu
  skinny/bf16_kernels.cu
  skinny/fp16_experts.cu
  skinny/fp16_kernels.cu
  skinny/skinny.cpp)
set_target_properties(lowmm_cuda PROPERTIES CUDA_ARCHITECTURES "${LOWMM_PORTABLE_ARCHITECTURES}")
# The static runtime opens the driver only when it is first called, so the library loads without one.
target_link_libraries(lowmm_cuda PRIVATE CUDA::cudart_static)

# mma.sync has FP8 from sm_89 on, and later GPUs compile this PTX.
lowmm_add_part(lowmm_cuda_fp8 portable/typed_fp8_kernels.cu)
set_target_properties(lowmm_cuda_fp8 PROPERTIES CUDA_ARCHITECTURES "89-real;90-real;89-virtual")

add_subdirectory(hopper)
