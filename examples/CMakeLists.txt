# A project of its own, built against an installed lowmm:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(lowmm_examples LANGUAGES CXX)

find_package(lowmm REQUIRED)
# Only to allocate GPU memory, to capture and to wait: lowmm itself needs no CUDA header.
find_package(CUDAToolkit QUIET)

foreach(example fp8_linear moe_graph decode_layers)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE lowmm::lowmm)
  if(CUDAToolkit_FOUND)
    target_compile_definitions(${example} PRIVATE WITH_CUDA)
    target_link_libraries(${example} PRIVATE CUDA::cudart_static)
  endif()
endforeach()
