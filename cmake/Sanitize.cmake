# Shortens the build of scripts/sanitize, which no compiler cache and no linter reads.
set(headers <algorithm> <array> <chrono> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional>
            <random> <set> <span> <string> <variant> <vector> <fmt/format.h>)
target_precompile_headers(lowmm_bench PRIVATE ${headers})
target_precompile_headers(lowmm_tests PRIVATE ${headers} <gtest/gtest.h>)
target_precompile_headers(lowmm_bench_tests PRIVATE ${headers} <gtest/gtest.h> <nlohmann/json.hpp>)
# It has an optimization level of its own.
set_property(SOURCE bench/cli/parser.cpp TARGET_DIRECTORY lowmm_bench PROPERTY SKIP_PRECOMPILE_HEADERS ON)

# Little of the tests' time is spent in these. Calls to ASan's checks compile faster than the checks inline.
foreach(target lowmm_bench lowmm_bench_tests)
  target_compile_options(${target} PRIVATE -Og $<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>)
endforeach()
