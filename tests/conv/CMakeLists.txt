target_sources(lowmm_tests PRIVATE
  bad_input_test.cpp
  cases.cpp
  cases_test.cpp
  convert_test.cpp
  expectation.cpp
  fusion_test.cpp
  known_answers_test.cpp
  large_test.cpp
  owned_volume.cpp
  planning_test.cpp
  rig.cpp)
