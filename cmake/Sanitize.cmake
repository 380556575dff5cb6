# Shortens the build of scripts/sanitize, which no compiler cache and no linter reads.
target_precompile_headers(lowmm_plan PRIVATE
  <algorithm> <array> <cmath> <functional> <memory> <optional> <span> <string> <variant> <vector> <fmt/core.h>)
target_precompile_headers(lowmm_api REUSE_FROM lowmm_plan)

# Little of the tests' time is spent in these. Calls to ASan's checks compile faster than the checks inline.
foreach(target lowmm_bench lowmm_bench_tests lowmm_test_bodies)
  target_compile_options(${target} PRIVATE -Og $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
endforeach()
