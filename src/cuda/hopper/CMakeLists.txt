lowmm_add_part(lowmm_hopper conv_params.cpp hopper.cpp params.cpp tensor_map.cpp)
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

function(lowmm_add_hopper_part target source)
  lowmm_add_part(${target} ${source})
  target_compile_options(${target} PRIVATE ${LOWMM_HOPPER_FLAGS} -Xptxas=-v)
  set_target_properties(${target} PROPERTIES CUDA_COMPILER_LAUNCHER "${launcher}")
endfunction()

lowmm_add_hopper_part(lowmm_fp4_conv fp4_conv.cu)

# Compiles loops/<family>.cu in `parts` parts, if LOWMM_KERNELS is empty or names the family.
string(REPLACE "," ";" wanted "${LOWMM_KERNELS}")
set(unknown ${wanted})
macro(lowmm_add_family family parts)
  set(entry ${wanted})
  list(FILTER entry INCLUDE REGEX "^${family}(:[0-9]+)?$")
  list(FILTER unknown EXCLUDE REGEX "^${family}(:[0-9]+)?$")
  if(entry OR NOT wanted)
    set(block_m 0)
    if(entry MATCHES ":([0-9]+)$")
      set(block_m ${CMAKE_MATCH_1})
    endif()
    foreach(count RANGE 1 ${parts})
      math(EXPR part "${count} - 1")
      set(target lowmm_${family}_${part})
      lowmm_add_hopper_part(${target} loops/${family}.cu)
      target_compile_definitions(${target} PRIVATE LOWMM_PARTS=${parts} LOWMM_PART=${part} LOWMM_BLOCK_M=${block_m})
    endforeach()
  endif()
endmacro()

lowmm_add_family(dequant 6)
lowmm_add_family(direct 4)
lowmm_add_family(promoted 2)
lowmm_add_family(exact_int4 2)
lowmm_add_family(microscaled 1)
lowmm_add_family(fp32 1)

if(unknown)
  message(FATAL_ERROR "LOWMM_KERNELS names ${unknown}, but takes the names of the .cu files in "
                      "src/cuda/hopper/loops, each with an optional block_m, as in dequant:16,direct")
endif()
