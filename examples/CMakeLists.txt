# A project of its own, built against an installed lowmm:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(lowmm_examples LANGUAGES CXX)

find_package(lowmm REQUIRED)
add_executable(fp8_linear fp8_linear.cpp)
target_link_libraries(fp8_linear PRIVATE lowmm::lowmm)

# Only to allocate GPU memory and to wait: lowmm itself needs no CUDA header.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(fp8_linear PRIVATE WITH_CUDA)
  target_link_libraries(fp8_linear PRIVATE CUDA::cudart_static)
endif()
