#include <gtest/gtest.h>

#include <string>

#include "plan/planner.hpp"

namespace lowmm::planning {
namespace {

std::string order(int64_t m, int64_t n, int64_t k, int threads, const Format& weights = {}) {
  GemmTraits traits;
  traits.w.format = weights;
  traits.m = m;
  traits.n = n;
  traits.k = k;
  std::string texts;
  for (const Schedule& schedule : candidates({traits, {.processors = threads}}))
    texts += describe(schedule) + ' ';
  return texts;
}

TEST(CpuSchedules, DotForFewRowsAndBlockedForMany) {
  EXPECT_EQ(order(1, 8192, 8192, 2), "dot blocked reference ");
  EXPECT_EQ(order(64, 8192, 8192, 2), "blocked dot reference ");
}

TEST(CpuSchedules, ShortBlocksLeaveTheDotKernelSooner) {
  EXPECT_EQ(order(10, 8192, 8192, 2, Format::parse("int4_g128")), "dot blocked reference ");
  EXPECT_EQ(order(10, 8192, 8192, 2, Format::parse("nvfp4")), "blocked dot reference ");
}

TEST(CpuSchedules, TheReferenceIsLastAndThreadsChangeNoChoice) {
  for (int64_t m = 0; m < 40; ++m) {
    for (const int64_t dim : {0, 1, 50, 4096}) {
      const std::string alone = order(m, dim, dim, 1);
      EXPECT_TRUE(alone.ends_with("reference ")) << alone;
      EXPECT_EQ(order(m, dim, dim, 96), alone);
    }
  }
}

}  // namespace
}  // namespace lowmm::planning
