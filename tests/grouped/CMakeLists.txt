target_sources(lowmm_tests PRIVATE
  bad_input_test.cpp
  cases.cpp
  cases_test.cpp
  indexing_test.cpp
  known_answers_test.cpp
  large_test.cpp
  moe_rig.cpp
  moe_test.cpp
  rig.cpp)

add_executable(lowmm_moe_example ${PROJECT_SOURCE_DIR}/examples/moe_graph.cpp)
target_link_libraries(lowmm_moe_example PRIVATE lowmm)
if(LOWMM_HAS_CUDA)
  target_compile_definitions(lowmm_moe_example PRIVATE WITH_CUDA)
  target_link_libraries(lowmm_moe_example PRIVATE CUDA::cudart_static)
endif()
add_test(NAME lowmm_moe_example COMMAND lowmm_moe_example)
