target_sources(lowmm_tests PRIVATE hopper_indexing_test.cpp planner_test.cpp)
