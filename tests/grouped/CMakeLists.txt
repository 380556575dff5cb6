target_sources(lowmm_tests PRIVATE
  bad_input_test.cpp
  cases.cpp
  cases_test.cpp
  indexing_test.cpp
  known_answers_test.cpp
  large_test.cpp
  moe_planning_test.cpp
  moe_rig.cpp
  moe_test.cpp
  rig.cpp
  routing_test.cpp)
