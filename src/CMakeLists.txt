# Each folder is an object library, and together they make the one shared library.
add_library(lowmm SHARED)
add_library(lowmm::lowmm ALIAS lowmm)
target_include_directories(lowmm PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(lowmm INTERFACE cxx_std_20)

# The internal headers, for the parts, the benchmark and the tests.
add_library(lowmm_internal INTERFACE)
target_include_directories(lowmm_internal INTERFACE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(lowmm_internal INTERFACE fmt::fmt)

function(lowmm_add_part name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC lowmm_internal)
  target_link_libraries(lowmm PRIVATE $<BUILD_INTERFACE:${name}>)
endfunction()

foreach(part core plan reference cpu cuda launch api)
  add_subdirectory(${part})
endforeach()
