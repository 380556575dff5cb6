find_package(Threads REQUIRED)

set(commit_source ${CMAKE_CURRENT_BINARY_DIR}/commit.cpp)
add_custom_target(lowmm_commit
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${commit_source}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/report/commit.cmake
  BYPRODUCTS ${commit_source}
  VERBATIM)

# All but main(), so that the tests can link it.
add_library(lowmm_bench STATIC
  advise/advice.cpp advise/advice_output.cpp advise/layer_noise.cpp
  cases/aliases.cpp cases/conv_selection.cpp cases/conv_sets.cpp cases/conv_shapes.cpp
  cases/grouped_shapes.cpp cases/layer_case.cpp cases/moe_shape.cpp cases/plans.cpp cases/selection.cpp
  cases/shape_sets.cpp cases/shapes.cpp cases/size_table.cpp cases/suggestion.cpp cases/torchao.cpp
  cases/words.cpp
  charts/canvas.cpp charts/charts.cpp charts/page.cpp charts/panel.cpp charts/plots.cpp charts/png.cpp
  charts/section.cpp charts/speedups.cpp
  check/conv_check.cpp check/expert_check.cpp check/gemm_check.cpp check/projection_check.cpp
  check/quantize_check.cpp check/sampled_rows.cpp
  cli/advise_command.cpp cli/bench.cpp cli/bench_options.cpp cli/conv_command.cpp cli/exports.cpp
  cli/flags.cpp cli/gemm_command.cpp cli/grouped_command.cpp cli/layer_command.cpp cli/list.cpp
  cli/parser.cpp cli/progress.cpp cli/quantize_command.cpp cli/record_commands.cpp cli/signal_watch.cpp
  cli/train_command.cpp
  device/arena.cpp device/bandwidth.cpp device/cpu_machine.cpp device/host.cpp device/info.cpp
  model/architecture.cpp model/config.cpp model/families.cpp model/input_file.cpp model/layer_builder.cpp
  model/layer_pattern.cpp model/safetensors.cpp model/weights.cpp
  ops/conv_bench.cpp ops/conv_fixture.cpp ops/copies.cpp ops/expert_stack.cpp ops/gemm_bench.cpp
  ops/gemm_fixture.cpp ops/grouped_bench.cpp ops/grouped_fixture.cpp ops/kernel_bench.cpp ops/layer_bench.cpp
  ops/layer_fixture.cpp ops/layer_flow.cpp ops/moe_fixture.cpp ops/peer_gemms.cpp ops/quantize_bench.cpp
  ops/training_bench.cpp
  peers/cublas_scales.cpp peers/nvml.cpp peers/onednn.cpp peers/onednn_conv.cpp peers/shared_library.cpp
  peers/tiled_scales.cpp
  report/comparison.cpp report/csv.cpp report/file_kind.cpp report/journal.cpp report/json.cpp
  report/output_file.cpp report/record.cpp report/result.cpp report/table.cpp report/trace.cpp
  timing/runner.cpp timing/sample_plan.cpp
  ${commit_source})
add_dependencies(lowmm_bench lowmm_commit)
target_include_directories(lowmm_bench PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(lowmm_bench
  PUBLIC lowmm lowmm_internal
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json lowmm_icu OpenMP::OpenMP_CXX Threads::Threads
          ${CMAKE_DL_LIBS})

# Almost none of this code is timed, so -O1 shortens the build at no cost.
target_compile_options(lowmm_bench PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
set_source_files_properties(cli/parser.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(LOWMM_HAS_CUDA)
  target_sources(lowmm_bench PRIVATE
    device/cuda_machine.cpp device/cuda_replay.cpp device/kernels.cu device/layer_kernels.cu peers/cupti.cpp)
  set_target_properties(lowmm_bench PROPERTIES CUDA_ARCHITECTURES "${LOWMM_PORTABLE_ARCHITECTURES}")
  target_compile_definitions(lowmm_bench PUBLIC LOWMM_BENCH_CUDA)
  target_link_libraries(lowmm_bench PRIVATE CUDA::cudart_static)
  find_path(LOWMM_CUPTI_INCLUDE_DIR cupti.h
    HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include)
  if(LOWMM_CUPTI_INCLUDE_DIR)
    target_include_directories(lowmm_bench SYSTEM PRIVATE ${LOWMM_CUPTI_INCLUDE_DIR})
    set_source_files_properties(peers/cupti.cpp PROPERTIES
      COMPILE_DEFINITIONS LOWMM_BENCH_CUPTI="${CUDAToolkit_LIBRARY_DIR}")
  endif()
  find_path(LOWMM_CUBLAS_INCLUDE_DIR cublasLt.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(LOWMM_CUBLAS_INCLUDE_DIR)
    target_sources(lowmm_bench PRIVATE peers/cublas.cpp)
    target_include_directories(lowmm_bench SYSTEM PRIVATE ${LOWMM_CUBLAS_INCLUDE_DIR})
    # The value is the folder in which to look for the library when the loader does not find it.
    target_compile_definitions(lowmm_bench PUBLIC LOWMM_BENCH_CUBLAS="${CUDAToolkit_LIBRARY_DIR}")
  endif()
  find_path(LOWMM_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(LOWMM_CUDNN_INCLUDE_DIR)
    target_sources(lowmm_bench PRIVATE peers/cudnn.cpp)
    target_include_directories(lowmm_bench SYSTEM PRIVATE ${LOWMM_CUDNN_INCLUDE_DIR})
    set_source_files_properties(peers/cudnn.cpp cli/conv_command.cpp PROPERTIES
      COMPILE_DEFINITIONS LOWMM_BENCH_CUDNN="${CUDAToolkit_LIBRARY_DIR}")
  endif()
endif()

add_executable(lowmm_program cli/main.cpp)
target_link_libraries(lowmm_program PRIVATE lowmm_bench)
set_target_properties(lowmm_program PROPERTIES OUTPUT_NAME lowmm RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
