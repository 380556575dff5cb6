// Saves a run's results when it is interrupted. A thread of its own takes the signals, because the
// measuring thread may be waiting for a kernel that never ends.
#pragma once

#include <atomic>
#include <thread>

#include "report/journal.hpp"

namespace lowmm::bench {

class SignalWatch {
 public:
  // Construct it before any library starts a thread, so that every thread inherits the blocked signals.
  SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch();

  // The journal must outlive the watch.
  void guard(Journal& journal) { journal_ = &journal; }

 private:
  void watch();

  std::atomic<Journal*> journal_ = nullptr;
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

}  // namespace lowmm::bench
