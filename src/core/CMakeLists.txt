lowmm_add_part(lowmm_core activation.cpp format.cpp view.cpp)
