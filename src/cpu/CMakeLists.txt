lowmm_add_part(lowmm_cpu blocked.cpp convert.cpp dot.cpp quantize.cpp rows.cpp sums.cpp threads.cpp
               simd/kernels.cpp)
target_sources(lowmm_cpu PRIVATE grouped.cpp moe.cpp)
target_link_libraries(lowmm_cpu PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
target_sources(lowmm_cpu PRIVATE conv.cpp volumes.cpp windows.cpp)
