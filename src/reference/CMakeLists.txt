lowmm_add_part(lowmm_reference conv.cpp reference.cpp)
target_link_libraries(lowmm_reference PUBLIC OpenMP::OpenMP_CXX)
