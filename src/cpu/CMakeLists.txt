lowmm_add_part(lowmm_cpu blocked.cpp conv.cpp conv_fusion.cpp convert.cpp dot.cpp grouped.cpp linear.cpp moe.cpp
               quantize.cpp quantize_transposed.cpp routing.cpp rows.cpp sums.cpp threads.cpp volumes.cpp
               simd/kernels.cpp)
target_link_libraries(lowmm_cpu PRIVATE hwy::hwy OpenMP::OpenMP_CXX)
