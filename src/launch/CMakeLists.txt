lowmm_add_part(lowmm_launch launcher.cpp recent_writes.cpp)
target_compile_definitions(lowmm_launch PRIVATE LOWMM_WITH_CUDA=$<BOOL:${LOWMM_HAS_CUDA}>)
