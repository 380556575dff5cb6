# The benchmark's parts, and the program itself as a user runs it. All run on the CPU.
if(NOT TARGET lowmm_bench)
  return()
endif()

add_executable(lowmm_bench_tests
  advise_test.cpp
  cases_test.cpp
  check_test.cpp
  command_line_test.cpp
  conv_test.cpp
  fuzz_target.cpp
  grouped_test.cpp
  layer_test.cpp
  model_test.cpp
  other_tools_test.cpp
  output_test.cpp
  report_test.cpp
  timing_test.cpp
  tune_test.cpp)
target_link_libraries(lowmm_bench_tests PRIVATE lowmm_bench lowmm_tuning GTest::gtest_main nlohmann_json::nlohmann_json)
target_compile_definitions(lowmm_bench_tests PRIVATE LOWMM_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
# They spend their time in the program, and an optimized build of them takes twice as long.
target_compile_options(lowmm_bench_tests PRIVATE -O0)
add_dependencies(lowmm_bench_tests lowmm_program)
add_test(NAME lowmm_bench_tests COMMAND lowmm_bench_tests)
