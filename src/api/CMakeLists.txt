lowmm_add_part(lowmm_api
  argument.cpp call.cpp gemm.cpp gemm_check.cpp operand_check.cpp overlap.cpp pack.cpp quantize.cpp
  registry.cpp scale_layout.cpp)
target_sources(lowmm_api PRIVATE grouped.cpp grouped_check.cpp moe.cpp moe_check.cpp)
set_property(SOURCE registry.cpp PROPERTY COMPILE_DEFINITIONS LOWMM_VERSION="${PROJECT_VERSION}")
target_sources(lowmm_api PRIVATE
  conv.cpp conv_check.cpp conv_pack.cpp conv_quantize.cpp conv_registry.cpp volume_check.cpp)
