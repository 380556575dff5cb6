file(GLOB sources CONFIGURE_DEPENDS *.cpp)
lowmm_add_part(lowmm_plan ${sources})
