// What lowmm's own kernels may still be writing.
//
// Under programmatic dependent launch (PDL) a kernel reads constant operands before the kernels ahead of it
// have ended, and many of those can be in flight. So an operand that a recent call wrote does not count as
// constant.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <thread>

namespace lowmm::launch {

struct ByteRange {
  uintptr_t begin = 0;
  uintptr_t end = 0;
};

struct StreamId {
  int device = 0;
  uintptr_t handle = 0;
  std::thread::id thread{};  // for the handle that names each thread's own stream

  friend auto operator<=>(const StreamId&, const StreamId&) = default;
};

// Where a call's kernels go: into a stream, or into the graph that it is capturing.
struct Queue {
  StreamId stream;
  uint64_t capture = 0;  // CUDA's id, or 0
};

class RecentWrites {
 public:
  static constexpr int kCallsInFlight = 128;  // a GPU holds at most this many grids

  // Call after launching a call's kernels.
  void record(const Queue& queue, std::span<const ByteRange> outputs);

  // Call after a launch that waits for all earlier kernels, and that ends before the next one starts.
  void clear(const Queue& queue);

  // During graph capture, forked streams count too.
  bool may_be_writing(const Queue& queue, std::span<const ByteRange> inputs) const;

 private:
  struct Write {
    ByteRange range;
    uint64_t call;
  };
  struct Window {
    uint64_t capture = 0;
    uint64_t calls = 0;
    std::deque<Write> writes{};
  };

  Window& window_of(const Queue& queue);

  mutable std::mutex mutex_;
  std::map<StreamId, Window> running_;
  std::map<StreamId, Window> captured_;  // of each stream's latest capture
};

}  // namespace lowmm::launch
