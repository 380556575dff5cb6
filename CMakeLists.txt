cmake_minimum_required(VERSION 3.22)
project(lowmm VERSION 0.1.0 LANGUAGES CXX)

set(LOWMM_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (where a usable nvcc exists)")
set(LOWMM_KERNELS "" CACHE STRING "Build only these families of Hopper kernels, as in dequant:16,direct")
option(LOWMM_BENCH "Build the lowmm program" ${PROJECT_IS_TOP_LEVEL})
option(LOWMM_TESTS "Build the tests, the examples and the planner's tuner" OFF)
option(LOWMM_PYTHON "Build the PyTorch bindings, against the torch that Python_EXECUTABLE has" OFF)

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)  # the programs still find the library when the folder is moved
# A fused multiply-add that the source does not ask for would change the quantizers' bits.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off>")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)  # a false alarm in "text" + std::string
endif()

include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
if(LOWMM_BENCH)
  add_subdirectory(bench)
endif()
if(LOWMM_PYTHON)
  add_subdirectory(python)
endif()
if(LOWMM_TESTS)
  enable_testing()
  if(LOWMM_BENCH)
    add_subdirectory(tools/tune)
  endif()
  add_subdirectory(tests)
endif()

if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  include(cmake/Sanitize.cmake)
endif()

include(cmake/Install.cmake)
