if(NOT LOWMM_HAS_CUDA)
  lowmm_add_part(lowmm_cuda conv/without_cuda.cpp without_cuda.cpp)
  return()
endif()

lowmm_add_part(lowmm_cuda
  conv/conv.cpp
  conv/copy_windows.cu
  conv/filter.cu
  conv/gather_windows.cu
  conv/planar_copy.cu
  conv/portable_conv.cu
  conv/quantize_volume.cu
  convert/convert.cu
  gemm.cpp
  naive.cu
  portable/atom_kernels.cu
  portable/panel_kernels.cu
  portable/gemm.cpp
  portable/reduce.cu
  quantize/dequantize.cu
  quantize/quantize.cu
  quantize/reorder.cu
  runtime/device.cpp
  runtime/launch.cpp)
target_sources(lowmm_cuda PRIVATE
  grouped/group_table.cu grouped/launcher.cpp moe/combine.cu moe/gather.cu moe/swiglu.cu portable/list.cu)
set_target_properties(lowmm_cuda PROPERTIES CUDA_ARCHITECTURES "${LOWMM_PORTABLE_ARCHITECTURES}")
# The static runtime opens the driver only when it is first called, so the library loads without one.
target_link_libraries(lowmm_cuda PRIVATE CUDA::cudart_static)

add_subdirectory(hopper)
