target_sources(lowmm_tests PRIVATE
  bad_input_test.cpp
  cases.cpp
  cases_test.cpp
  expectation.cpp
  norm_test.cpp
  planning_test.cpp
  prologue.cpp
  rig.cpp)
