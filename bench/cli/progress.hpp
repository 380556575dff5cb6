#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace lowmm::bench {

// Estimates the time left from the time that the cases so far took for their effort.
class Progress {
 public:
  explicit Progress(const std::vector<double>& efforts);

  // As case `index` starts, at `seconds` on any clock. The first call is for case 0.
  std::string line(size_t index, double seconds);

 private:
  std::vector<double> done_before_{0};
  double started_ = 0;
};

}  // namespace lowmm::bench
