add_executable(lowmm_cpu_tests codec_test.cpp fake_fp4_test.cpp gemm_test.cpp quantize_test.cpp schedules_test.cpp)
target_link_libraries(lowmm_cpu_tests PRIVATE lowmm lowmm_internal GTest::gtest_main)
target_compile_options(lowmm_cpu_tests PRIVATE -O1)
add_test(NAME lowmm_cpu_tests COMMAND lowmm_cpu_tests)
