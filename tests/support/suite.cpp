#include "support/suite.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/sizes.hpp"
#include "support/gpu.hpp"

namespace lowmm {

void PrintTo(const Device& device, std::ostream* out) {
  *out << (device.kind == Device::cpu ? "cpu" : "gpu");
}

void PrintTo(const Backend& backend, std::ostream* out) {
  PrintTo(Device{backend.device}, out);
  *out << '_' << backend.name;
}

void PrintTo(const Dims& dims, std::ostream* out) { *out << core::text(dims); }

namespace test {
namespace {

template <class T, class Same>
testing::AssertionResult compare(const std::vector<T>& actual, const std::vector<T>& expected,
                                 int64_t columns, Same same) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  Mismatches wrong(columns);
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    if (!same(actual[i], expected[i])) wrong.add(i, actual[i], expected[i]);
  }
  return wrong.result(actual.size());
}

}  // namespace

bool quick() {
  static const bool kQuick = [] {
    const char* value = std::getenv("LOWMM_TEST_QUICK");
    return value != nullptr && *value != '\0' && *value != '0';
  }();
  return kQuick;
}

Context context_for(Device device, int cap) {
  if (device.kind == Device::cpu) return {.threads = cap};
  return {.stream = gpu::stream(), .max_sms = cap};
}

void DeviceTest::SetUp() {
  if (const std::string reason = why_unavailable(GetParam()); !reason.empty()) GTEST_SKIP() << reason;
}

void BackendTest::SetUp() {
  if (const std::string reason = why_unavailable(GetParam(), device()); !reason.empty())
    GTEST_SKIP() << reason;
}

void GpuOnly::SetUp() {
  if (!gpu::present()) GTEST_SKIP() << why_unavailable(Device{Device::cuda});
}

INSTANTIATE_TEST_SUITE_P(, GpuOnly, testing::Values(Device{Device::cuda}), testing::PrintToStringParamName());

std::vector<Backend> gpu_backends() {
  std::vector<Backend> result;
  for (const Backend& backend : backends()) {
    if (backend.device == Device::cuda) result.push_back(backend);
  }
  return result;
}

bool failed_enough() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count() >= kMostFailures;
}

void Mismatches::add(int64_t index, double actual, double expected) {
  const int64_t row = index / columns_;
  const int64_t column = index % columns_;
  if (count_ == 0) first_row_ = row;
  last_row_ = row;
  first_column_ = std::min(first_column_, column);
  last_column_ = std::max(last_column_, column);
  if (++count_ <= 4)
    examples_ += fmt::format(" [{},{}] {:.10g}, not {:.10g};", row, column, actual, expected);
}

testing::AssertionResult Mismatches::result(size_t total) const {
  if (count_ == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format("{} of {} wrong, in rows {}..{} and columns {}..{}:{}",
                                                    count_, total, first_row_, last_row_, first_column_,
                                                    last_column_, examples_);
}

testing::AssertionResult same_values(const std::vector<float>& actual, const std::vector<float>& expected,
                                     int64_t columns, double tolerance) {
  return compare(actual, expected, columns, [tolerance](float x, float y) {
    return x == y || (std::isnan(x) && std::isnan(y)) || std::abs(x - y) < tolerance * std::abs(y);
  });
}

testing::AssertionResult same_codes(const std::vector<uint32_t>& actual,
                                    const std::vector<uint32_t>& expected, int64_t columns) {
  return compare(actual, expected, columns, std::equal_to());
}

testing::AssertionResult refuses(const std::function<void()>& call, std::string_view argument,
                                 std::string_view words, Error::Code code) {
  try {
    call();
  } catch (const Error& error) {
    const std::string_view what = error.what();
    if (error.argument == argument && what.starts_with(argument) &&
        what.find(words) != std::string_view::npos && error.code == code) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << fmt::format("expected code {}, \"{}: ...{}...\"; got code {}, \"{}\"", int{code}, argument,
                          words, int{error.code}, what);
  }
  return testing::AssertionFailure() << fmt::format("expected \"{}: ...{}...\"; nothing was thrown", argument,
                                                    words);
}

}  // namespace test
}  // namespace lowmm
