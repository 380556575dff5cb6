// Fixtures that run a test on every device or back end, and skip it with the reason where one is missing.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "lowmm/lowmm.hpp"

namespace lowmm {

void PrintTo(const Backend& backend, std::ostream* out);
void PrintTo(const Device& device, std::ostream* out);
void PrintTo(const Dims& dims, std::ostream* out);

namespace test {

// Whether LOWMM_TEST_QUICK is set: fewer cases and plans, nothing huge, and no guard bytes on the GPU.
bool quick();

// The calling thread's stream, and `cap` as the most SMs or threads.
Context context_for(Device device, int cap = 0);

class DeviceTest : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override;
};

class BackendTest : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
  static Device device() { return {GetParam().device, 0}; }
};

// Instantiated once, for all files. Its set-up makes no call into the library where there is a GPU.
class GpuOnly : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override;
};

std::vector<Backend> gpu_backends();

#define LOWMM_ON_EVERY_DEVICE(suite)                                                 \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(Device{}, Device{Device::cuda}), \
                           testing::PrintToStringParamName())
#define LOWMM_ON_BACKENDS(suite, list) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(list), testing::PrintToStringParamName())

// A loop over cases stops after this many failures: the rest would mostly repeat them.
inline constexpr int kMostFailures = 4;
bool failed_enough();

// Counts the wrong elements of a matrix, and keeps the first few and the box round them all.
class Mismatches {
 public:
  explicit Mismatches(int64_t columns) : columns_(columns) {}

  void add(int64_t index, double actual, double expected);
  testing::AssertionResult result(size_t total) const;

 private:
  int64_t columns_;
  int64_t count_ = 0;
  int64_t first_row_ = 0;
  int64_t last_row_ = 0;
  int64_t first_column_ = INT64_MAX;
  int64_t last_column_ = 0;
  std::string examples_;
};

// NaN equals NaN. `tolerance` is relative.
testing::AssertionResult same_values(const std::vector<float>& actual, const std::vector<float>& expected,
                                     int64_t columns, double tolerance = 0);
testing::AssertionResult same_codes(const std::vector<uint32_t>& actual,
                                    const std::vector<uint32_t>& expected, int64_t columns);

// Whether `call` throws an Error that names `argument` and whose text has `words`.
testing::AssertionResult refuses(const std::function<void()>& call, std::string_view argument,
                                 std::string_view words, Error::Code code = Error::value);

}  // namespace test
}  // namespace lowmm
