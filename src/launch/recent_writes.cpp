#include "launch/recent_writes.hpp"

#include <algorithm>

namespace lowmm::launch {

RecentWrites::Window& RecentWrites::window_of(const Queue& queue) {
  Window& window = (queue.capture == 0 ? running_ : captured_)[queue.stream];
  if (window.capture != queue.capture) window = {.capture = queue.capture};
  return window;
}

void RecentWrites::record(const Queue& queue, std::span<const ByteRange> outputs) {
  const std::scoped_lock lock(mutex_);
  Window& window = window_of(queue);
  ++window.calls;
  for (const ByteRange& range : outputs) window.writes.push_back({range, window.calls});
  while (!window.writes.empty() && window.writes.front().call + kCallsInFlight <= window.calls)
    window.writes.pop_front();
}

void RecentWrites::clear(const Queue& queue) {
  const std::scoped_lock lock(mutex_);
  window_of(queue).writes.clear();
}

bool RecentWrites::may_be_writing(const Queue& queue, std::span<const ByteRange> inputs) const {
  const auto meets = [&](const Window& window) {
    return window.capture == queue.capture && std::ranges::any_of(inputs, [&](const ByteRange& input) {
             return std::ranges::any_of(window.writes, [&](const Write& write) {
               return write.range.begin < input.end && input.begin < write.range.end;
             });
           });
  };
  const std::scoped_lock lock(mutex_);
  if (queue.capture != 0)
    return std::ranges::any_of(captured_, [&](const auto& entry) { return meets(entry.second); });
  const auto found = running_.find(queue.stream);
  return found != running_.end() && meets(found->second);
}

}  // namespace lowmm::launch
