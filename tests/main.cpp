// Tests that need a GPU have "gpu" in their names, and those of one back end have its name, as in
// --gtest_filter='*gpu_tiled*'. LOWMM_TEST_QUICK=1 trims the suite for a run under compute-sanitizer.
// --lesser-instruction-sets runs it once for each set of this CPU but the best.
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <vector>

#include "cpu/simd/kernels.hpp"

namespace {

namespace simd = lowmm::cpu::simd;

class LesserSets : public testing::EmptyTestEventListener {
 public:
  int count() const { return static_cast<int>(sets_.size()) - 1; }

  void OnTestIterationStart(const testing::UnitTest& /*tests*/, int iteration) override {
    simd::use_instruction_set(sets_.at(iteration + 1));
    std::cout << "Instruction set: " << simd::kernels().instruction_set << '\n';
  }

 private:
  std::vector<int64_t> sets_ = simd::instruction_sets();  // the best first
};

}  // namespace

int main(int argc, char** argv) {
  // The same properties on every run, unless the caller asks for others.
  setenv("RC_PARAMS", "seed=1", /*overwrite=*/0);
  testing::InitGoogleTest(&argc, argv);
  if (argc > 1 && std::string_view(argv[1]) == "--lesser-instruction-sets") {
    auto* sets = new LesserSets;
    GTEST_FLAG_SET(repeat, sets->count());
    testing::UnitTest::GetInstance()->listeners().Append(sets);  // which owns it
  }
  return RUN_ALL_TESTS();
}
