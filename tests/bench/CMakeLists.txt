# The benchmark's parts, and the program itself as a user runs it. All run on the CPU.
if(NOT TARGET lowmm_bench)
  return()
endif()

add_executable(lowmm_bench_tests
  cases_test.cpp
  check_test.cpp
  command_line_test.cpp
  model_test.cpp
  timing_test.cpp)
target_link_libraries(lowmm_bench_tests PRIVATE lowmm_bench GTest::gtest_main nlohmann_json::nlohmann_json)
add_dependencies(lowmm_bench_tests lowmm_program)
add_test(NAME lowmm_bench_tests COMMAND lowmm_bench_tests)
