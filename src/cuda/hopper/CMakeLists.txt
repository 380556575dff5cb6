set(parts 10)

lowmm_add_part(lowmm_hopper hopper.cpp params.cpp tensor_map.cpp)
target_compile_definitions(lowmm_hopper PRIVATE LOWMM_HOPPER_PARTS=${parts})
target_link_libraries(lowmm_hopper PRIVATE CUDA::cudart_static)

# A user with another nvcc gets a warning and a slower kernel; a build with the tests fails.
set(verdict warn)
if(LOWMM_TESTS)
  set(verdict fail)
endif()
set(launcher sh ${PROJECT_SOURCE_DIR}/cmake/check_ptxas.sh ${verdict} ${CMAKE_CUDA_COMPILER_LAUNCHER})

math(EXPR last "${parts} - 1")
foreach(part RANGE ${last})
  set(target lowmm_hopper_kernels_${part})
  lowmm_add_part(${target} kernels.cu)
  target_compile_definitions(${target} PRIVATE LOWMM_HOPPER_PARTS=${parts} LOWMM_HOPPER_PART=${part})
  target_compile_options(${target} PRIVATE ${LOWMM_HOPPER_FLAGS} -Xptxas=-v)
  set_target_properties(${target} PROPERTIES CUDA_COMPILER_LAUNCHER "${launcher}")
endforeach()
