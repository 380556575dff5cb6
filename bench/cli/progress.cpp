#include "cli/progress.hpp"

#include <fmt/core.h>

#include <cmath>
#include <cstdint>

namespace lowmm::bench {
namespace {

std::string duration_text(double seconds) {
  const auto whole = static_cast<int64_t>(std::ceil(std::fmin(seconds, 1e12)));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

}  // namespace

Progress::Progress(const std::vector<double>& efforts) {
  for (const double effort : efforts) done_before_.push_back(done_before_.back() + effort);
}

std::string Progress::line(size_t index, double seconds) {
  std::string text = fmt::format("case {} of {}", index + 1, done_before_.size() - 1);
  if (index == 0) {
    started_ = seconds;
    return text;
  }
  const double left = (seconds - started_) * (done_before_.back() / done_before_[index] - 1);
  return fmt::format("{}, about {} left", text, duration_text(left));
}

}  // namespace lowmm::bench
