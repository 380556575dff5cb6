if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)  # downloaded files get the time of the download
endif()

include(FetchContent)

# Takes `package` from the system if it is there in version `least` or later, and otherwise builds
# `revision` of its GitHub repository. A macro, so that the targets land in the caller's scope.
macro(lowmm_dependency package least repository revision)
  find_package(${package} ${least} CONFIG QUIET)
  if(NOT ${package}_FOUND)
    message(STATUS "No suitable ${package} is installed: using ${repository} ${revision}")
    get_filename_component(fetched ${repository} NAME)
    # SOURCE_SUBDIR names no folder, so FetchContent only downloads. Adding the package here keeps its
    # extra targets out of the build and its files out of the install.
    FetchContent_Declare(${fetched}
      URL https://github.com/${repository}/archive/${revision}.tar.gz SOURCE_SUBDIR download-only)
    FetchContent_MakeAvailable(${fetched})
    FetchContent_GetProperties(${fetched} SOURCE_DIR fetched_source BINARY_DIR fetched_binary)
    add_subdirectory(${fetched_source} ${fetched_binary} EXCLUDE_FROM_ALL)
  endif()
endmacro()

# Defines lowmm_icu: ICU's common library, without ICU's data (see bench/cases/words.cpp). The static library
# comes first, because it adds 350 kB to the program and leaves the wheel with nothing more to carry.
function(lowmm_add_icu)
  find_path(LOWMM_ICU_INCLUDE_DIR unicode/ucnv.h)
  find_library(LOWMM_ICU_LIBRARY NAMES libicuuc.a icuuc)
  if(LOWMM_ICU_INCLUDE_DIR AND LOWMM_ICU_LIBRARY)
    add_library(lowmm_icu INTERFACE)
    target_include_directories(lowmm_icu SYSTEM INTERFACE ${LOWMM_ICU_INCLUDE_DIR})
    target_link_libraries(lowmm_icu INTERFACE ${LOWMM_ICU_LIBRARY} ${CMAKE_DL_LIBS})
    return()
  endif()
  message(STATUS "No suitable ICU is installed: using unicode-org/icu 72.1")
  FetchContent_Declare(icu
    URL https://github.com/unicode-org/icu/releases/download/release-72-1/icu4c-72_1-src.tgz
    SOURCE_SUBDIR download-only)
  FetchContent_MakeAvailable(icu)
  # ICU has no CMake build.
  file(GLOB sources ${icu_SOURCE_DIR}/source/common/*.cpp)
  add_library(lowmm_icu STATIC EXCLUDE_FROM_ALL ${sources})
  target_include_directories(lowmm_icu SYSTEM PUBLIC ${icu_SOURCE_DIR}/source/common)
  target_compile_definitions(lowmm_icu PUBLIC U_STATIC_IMPLEMENTATION PRIVATE U_COMMON_IMPLEMENTATION)
  target_compile_options(lowmm_icu PRIVATE -O1 -w)
  target_link_libraries(lowmm_icu PRIVATE ${CMAKE_DL_LIBS})
endfunction()

# Options of the packages that may be built here.
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
set(BUILD_SHARED_LIBS OFF)
set(RC_ENABLE_GTEST ON)
foreach(feature CONTRIB EXAMPLES INSTALL TESTS)
  set(HWY_ENABLE_${feature} OFF)
endforeach()

find_package(OpenMP REQUIRED COMPONENTS CXX)
lowmm_dependency(fmt 9 fmtlib/fmt 10.2.1)
lowmm_dependency(hwy 1.0.3 google/highway 1.2.0)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()

if(LOWMM_BENCH)
  lowmm_dependency(CLI11 2.1 CLIUtils/CLI11 v2.4.2)
  lowmm_dependency(nlohmann_json 3.10 nlohmann/json v3.11.3)
  lowmm_add_icu()
endif()

if(LOWMM_TESTS)
  lowmm_dependency(GTest 1.11 google/googletest v1.16.0)
  lowmm_dependency(rapidcheck "" emil-e/rapidcheck ff6af6fc683159deb51c543b065eba14dfcf329b)
endif()
