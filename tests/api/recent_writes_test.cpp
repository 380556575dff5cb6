#include "launch/recent_writes.hpp"

#include <gtest/gtest.h>

#include <array>

namespace lowmm::launch {
namespace {

constexpr std::array kWeights{ByteRange{1000, 2000}};
constexpr std::array kOther{ByteRange{2000, 3000}};
const Queue kStream{{0, 16}};
const Queue kSecondStream{{0, 32}};

TEST(RecentWrites, AWriteCountsWhileItsKernelCanBeInFlight) {
  RecentWrites writes;
  writes.record(kStream, std::array{ByteRange{1999, 2001}});
  for (int call = 0; call < 1000; ++call) writes.record(kSecondStream, kOther);
  EXPECT_FALSE(writes.may_be_writing(kSecondStream, kWeights));
  for (int call = 0; call < RecentWrites::kCallsInFlight; ++call) {
    ASSERT_TRUE(writes.may_be_writing(kStream, kWeights)) << call;
    writes.record(kStream, kOther);
  }
  EXPECT_FALSE(writes.may_be_writing(kStream, kWeights));
  writes.clear(kStream);
  EXPECT_FALSE(writes.may_be_writing(kStream, kOther));
}

TEST(RecentWrites, ACaptureSeesItsOwnStreamsAndNothingElse) {
  RecentWrites writes;
  writes.record(kStream, kOther);
  writes.record({kStream.stream, 1}, kWeights);
  EXPECT_TRUE(writes.may_be_writing({kSecondStream.stream, 1}, kWeights));
  EXPECT_FALSE(writes.may_be_writing({kStream.stream, 1}, kOther));
  EXPECT_FALSE(writes.may_be_writing({kStream.stream, 2}, kWeights));
  EXPECT_FALSE(writes.may_be_writing(kStream, kWeights));
  EXPECT_TRUE(writes.may_be_writing(kStream, kOther));
}

}  // namespace
}  // namespace lowmm::launch
