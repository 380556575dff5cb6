// The ways in which a run, or one row of it, can end early.
#pragma once

#include <stdexcept>

namespace lowmm::bench {

enum ExitStatus : unsigned char { kDone = 0, kFailed = 1, kBadInput = 2 };

// The command line, or a file that it names, is at fault. The program exits with kBadInput.
struct BadInput : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline ExitStatus status_for(const std::exception& error) {
  return dynamic_cast<const BadInput*>(&error) != nullptr ? kBadInput : kFailed;
}

// A provider does not serve this case. The run goes on.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The case does not fit the device. The run goes on.
struct OutOfMemory : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace lowmm::bench
