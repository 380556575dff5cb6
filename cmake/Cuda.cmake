# Finds nvcc and sets LOWMM_HAS_CUDA, with the architecture flags for the two kinds of kernel.
set(LOWMM_HAS_CUDA OFF)
if(LOWMM_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(LOWMM_HAS_CUDA ON)
  elseif(NOT LOWMM_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "LOWMM_CUDA is on, but no working nvcc was found")
  endif()
endif()

if(LOWMM_HAS_CUDA)
  set(CMAKE_CUDA_ARCHITECTURES OFF)  # each target names its own, below
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # so that the build starts on a machine with no driver
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  # CMake 3.25 does not know CMAKE_CUDA_STANDARD 20.
  set(CMAKE_CUDA_STANDARD_DEFAULT "")
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--expt-relaxed-constexpr>")
  set(LOWMM_PORTABLE_ARCHITECTURES 80-real 90-real 80-virtual)
  set(LOWMM_HOPPER_FLAGS "-gencode=arch=compute_90a,code=sm_90a")
endif()
