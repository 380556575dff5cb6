# All but main(), so that the tests can link it.
add_library(lowmm_tuning STATIC
  alternatives.cpp cases.cpp fit.cpp measure.cpp problem.cpp score.cpp sweep_file.cpp workload.cpp)
target_include_directories(lowmm_tuning PUBLIC ${PROJECT_SOURCE_DIR}/tools)
target_link_libraries(lowmm_tuning PUBLIC lowmm_bench)

add_executable(lowmm_tune main.cpp)
target_link_libraries(lowmm_tune PRIVATE lowmm_tuning)
set_target_properties(lowmm_tune PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
