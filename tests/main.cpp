// Tests that need a GPU have "gpu" in their names, and those of one back end have its name, as in
// --gtest_filter='*gpu_tiled*'. LOWMM_TEST_QUICK=1 trims the suite for a run under a sanitizer.
#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // The same properties on every run, unless the caller asks for others.
  setenv("RC_PARAMS", "seed=1", /*overwrite=*/0);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
