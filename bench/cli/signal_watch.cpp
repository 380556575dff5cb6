#include "cli/signal_watch.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "errors.hpp"

namespace lowmm::bench {
namespace {

constexpr int kWakeUp = SIGUSR2;

sigset_t watched_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGQUIT, SIGTERM, SIGXCPU, kWakeUp}) sigaddset(&signals, number);
  struct sigaction hang_up{};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);  // nohup ignores it
  return signals;
}

}  // namespace

SignalWatch::SignalWatch() {
  const sigset_t signals = watched_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  thread_ = std::thread([this] { watch(); });
}

SignalWatch::~SignalWatch() {
  closing_ = true;
  pthread_kill(thread_.native_handle(), kWakeUp);
  thread_.join();
  const sigset_t signals = watched_signals();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);  // closing a device can hang too
}

void SignalWatch::watch() {
  const sigset_t signals = watched_signals();
  constexpr timespec kCheckpointInterval{.tv_sec = 5, .tv_nsec = 0};
  constexpr unsigned kSecondsToSave = 30;
  for (;;) {
    const int number = sigtimedwait(&signals, nullptr, &kCheckpointInterval);
    if (number == kWakeUp && closing_) return;
    const bool interrupted = number > 0 && number != kWakeUp;
    if (interrupted) alarm(kSecondsToSave);  // a full pipe must not keep the program alive
    try {
      Journal* journal = journal_;
      if (journal != nullptr && interrupted) {
        fmt::print(stderr, "lowmm: {}\n", journal->finish({Ending::interrupted, "interrupted"}));
      } else if (journal != nullptr) {
        journal->checkpoint();
      }
    } catch (const std::exception& error) {
      (void)std::fprintf(stderr, "lowmm: %s\n", error.what());
    }
    if (interrupted) std::_Exit(kFailed);  // exit handlers would wait for the device
  }
}

}  // namespace lowmm::bench
