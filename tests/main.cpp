// Tests that need a GPU have "gpu" in their names, and those of one back end have its name, as in
// --gtest_filter='*gpu_tiled*'. LOWMM_TEST_QUICK=1 trims the suite for a run under compute-sanitizer.
// Under LOWMM_REQUIRE_GPU=1 a skipped GPU test fails the run, and the kernels that ran are printed.
// --lesser-instruction-sets runs it once for each set of this CPU but the best.
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/simd/kernels.hpp"
#include "cuda/cuda.hpp"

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

// Prints the skipped GPU tests, and returns their count.
int report_skipped_gpu_tests() {
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  int count = 0;
  for (int suite = 0; suite < tests.total_test_suite_count(); ++suite) {
    for (int index = 0; index < tests.GetTestSuite(suite)->total_test_count(); ++index) {
      const testing::TestInfo& test = *tests.GetTestSuite(suite)->GetTestInfo(index);
      if (!test.result()->Skipped() || std::string_view(test.name()).find("gpu") == std::string_view::npos)
        continue;
      std::cout << "[  FAILED  ] " << test.test_suite_name() << '.' << test.name() << " may not be skipped\n";
      ++count;
    }
  }
  return count;
}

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
  const int status = RUN_ALL_TESTS();
  const char* required = std::getenv("LOWMM_REQUIRE_GPU");
  if (required == nullptr || std::string_view(required) != "1") return status;
  for (const std::string& kernel : lowmm::cuda::launched_kernels())
    std::cout << "launched " << kernel << '\n';
  return report_skipped_gpu_tests() > 0 ? 1 : status;
}
