# The PyTorch bindings, and the `python` component: all that the package holds beside its Python files.
find_package(Python REQUIRED COMPONENTS Interpreter)

# find_package(Torch) would ask for the CUDA toolkit that torch was built with. The stable ABI needs only
# the headers and libtorch_cpu.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util; print(importlib.util.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE torch_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT EXISTS ${torch_folder}/include/torch/csrc/stable/version.h)
  message(FATAL_ERROR "LOWMM_PYTHON needs torch 2.10 or later, which ${Python_EXECUTABLE} does not have")
endif()

add_library(lowmm_torch MODULE
  bindings/arguments.cpp bindings/call.cpp bindings/description.cpp bindings/layout.cpp bindings/memory.cpp
  bindings/conv_operators.cpp bindings/convert_operators.cpp bindings/gemm_operators.cpp
  bindings/linear_operators.cpp bindings/moe_operators.cpp)
target_include_directories(lowmm_torch SYSTEM PRIVATE ${torch_folder}/include)
target_compile_definitions(lowmm_torch PRIVATE TORCH_TARGET_VERSION=0x020a000000000000)
target_link_libraries(lowmm_torch PRIVATE lowmm ${torch_folder}/lib/libtorch_cpu.so ${CMAKE_DL_LIBS})
if(LOWMM_HAS_CUDA)
  set_source_files_properties(bindings/call.cpp PROPERTIES COMPILE_DEFINITIONS LOWMM_WITH_CUDA)
endif()
target_link_options(lowmm_torch PRIVATE LINKER:--no-undefined)
# torch is imported first, so the loader needs no path to its libraries.
set_target_properties(lowmm_torch PROPERTIES CXX_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN")

set(in_package COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS lowmm_torch LIBRARY DESTINATION lowmm/lib ${in_package})
install(TARGETS lowmm RUNTIME_DEPENDENCY_SET carried LIBRARY DESTINATION lowmm/lib ${in_package})
install(RUNTIME_DEPENDENCY_SET carried
  PRE_INCLUDE_REGEXES "^lib(hwy|fmt|gomp|omp)\\." PRE_EXCLUDE_REGEXES "."
  LIBRARY DESTINATION lowmm/lib ${in_package})
if(LOWMM_BENCH)
  install(TARGETS lowmm_program RUNTIME DESTINATION lowmm/bin ${in_package})
endif()
