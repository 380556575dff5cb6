set(parts 10)

lowmm_add_part(lowmm_hopper hopper.cpp params.cpp tensor_map.cpp)
target_compile_definitions(lowmm_hopper PRIVATE LOWMM_HOPPER_PARTS=${parts})
target_link_libraries(lowmm_hopper PRIVATE CUDA::cudart_static)

# Only a build with the tests fails on a slow kernel. The kernels' registers are budgeted for one nvcc, and
# another may spill a word, as 12.8 and 12.9 do outside one kernel's loop.
if(NOT LOWMM_TESTS)
  set(fails_on nothing)
elseif(CMAKE_CUDA_COMPILER_VERSION MATCHES "^13\\.0\\.")
  set(fails_on all)
else()
  set(fails_on serial)
endif()
set(launcher sh ${PROJECT_SOURCE_DIR}/cmake/check_ptxas.sh ${fails_on} ${CMAKE_CUDA_COMPILER_LAUNCHER})

math(EXPR last "${parts} - 1")
foreach(part RANGE ${last})
  set(target lowmm_hopper_kernels_${part})
  lowmm_add_part(${target} kernels.cu)
  target_compile_definitions(${target} PRIVATE LOWMM_HOPPER_PARTS=${parts} LOWMM_HOPPER_PART=${part})
  target_compile_options(${target} PRIVATE ${LOWMM_HOPPER_FLAGS} -Xptxas=-v)
  set_target_properties(${target} PROPERTIES CUDA_COMPILER_LAUNCHER "${launcher}")
endforeach()
