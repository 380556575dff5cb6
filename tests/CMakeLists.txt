add_executable(lowmm_tests
  api/bad_conversion_test.cpp
  api/bad_format_test.cpp
  api/bad_gemm_test.cpp
  api/plan_test.cpp
  api/recent_writes_test.cpp
  api/registry_test.cpp
  convert/codec_test.cpp
  convert/lookup_test.cpp
  convert/pack_test.cpp
  convert/quantize_cases.cpp
  convert/quantize_rule.cpp
  convert/quantize_test.cpp
  convert/quantize_transposed_test.cpp
  convert/scale_layout_test.cpp
  gemm/cases.cpp
  gemm/cases_test.cpp
  gemm/drawing.cpp
  gemm/expectation.cpp
  gemm/known_answers_test.cpp
  gemm/large_test.cpp
  gemm/narrow_cases.cpp
  gemm/ordering_test.cpp
  gemm/rig.cpp
  main.cpp
  property_test.cpp
  soak/blocks.cpp
  soak/jobs.cpp
  soak/soak_test.cpp
  support/activation.cpp
  support/buffer.cpp
  support/call.cpp
  support/draw.cpp
  support/gpu.cpp
  support/nearest_code.cpp
  support/owned_operand.cpp
  support/suite.cpp
  support/tensor.cpp)
target_include_directories(lowmm_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(lowmm_tests PRIVATE lowmm lowmm_internal GTest::gtest rapidcheck)
if(LOWMM_HAS_CUDA)
  target_link_libraries(lowmm_tests PRIVATE CUDA::cudart_static)
  set_property(SOURCE support/gpu.cpp PROPERTY COMPILE_DEFINITIONS LOWMM_TEST_CUDA)
endif()
# One process for all: starting CUDA takes longer than most of the tests.
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize")
  # Under the sanitizers these outlast all the other tests, so they run in parts side by side.
  foreach(shard RANGE 3)
    add_test(NAME lowmm_tests_${shard} COMMAND lowmm_tests)
    set_tests_properties(lowmm_tests_${shard} PROPERTIES ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
  endforeach()
else()
  add_test(NAME lowmm_tests COMMAND lowmm_tests)
endif()

add_test(NAME lowmm_tests_on_lesser_instruction_sets
         COMMAND lowmm_tests --lesser-instruction-sets --gtest_filter=*/cpu*:-*reference*)

foreach(example fp8_linear moe_graph decode_layers)
  add_executable(lowmm_${example} ${PROJECT_SOURCE_DIR}/examples/${example}.cpp)
  target_link_libraries(lowmm_${example} PRIVATE lowmm)
  if(LOWMM_HAS_CUDA)
    target_compile_definitions(lowmm_${example} PRIVATE WITH_CUDA)
    target_link_libraries(lowmm_${example} PRIVATE CUDA::cudart_static)
  endif()
  add_test(NAME lowmm_${example} COMMAND lowmm_${example})
endforeach()

foreach(part plan conv cpu cuda bench grouped linear)
  add_subdirectory(${part})
endforeach()

# The tests' own bodies take longer to optimize than to run. Their rigs and expectations stay optimized, and come
# first in the link, which keeps the first copy of each template.
get_target_property(rigs lowmm_tests SOURCES)
set(bodies ${rigs})
list(FILTER bodies INCLUDE REGEX "_test\\.cpp$")
list(REMOVE_ITEM rigs ${bodies})
add_library(lowmm_test_bodies OBJECT ${bodies})
target_include_directories(lowmm_test_bodies PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(lowmm_test_bodies PRIVATE lowmm_internal GTest::gtest rapidcheck)
target_compile_options(lowmm_test_bodies PRIVATE -Og)
set_property(TARGET lowmm_tests PROPERTY SOURCES ${rigs} $<TARGET_OBJECTS:lowmm_test_bodies>)
