# The kernels' index arithmetic and bit tricks, run on the CPU. They need no CUDA.
target_sources(lowmm_tests PRIVATE
  arithmetic_test.cpp
  atom_layout_test.cpp
  portable_indexing_test.cpp
  portable_schedules_test.cpp
  quantize_tiling_test.cpp)
