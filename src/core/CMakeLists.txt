lowmm_add_part(lowmm_core format.cpp view.cpp)
