file(GLOB sources CONFIGURE_DEPENDS *.cpp)
lowmm_add_part(lowmm_api ${sources})
set_property(SOURCE registry.cpp PROPERTY COMPILE_DEFINITIONS LOWMM_VERSION="${PROJECT_VERSION}")
