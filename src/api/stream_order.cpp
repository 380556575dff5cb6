#include "api/stream_order.hpp"

#include <vector>

#include "cuda/cuda.hpp"

namespace lowmm::api {
namespace {

constexpr uintptr_t kPerThreadStream = 2;  // cudaStreamPerThread

launch::RecentWrites& recent_writes() {
  static auto* const kWrites = new launch::RecentWrites;  // never destroyed: other threads may call at exit
  return *kWrites;
}

std::span<const launch::ByteRange> ranges_of(StreamOrder::List arguments) {
  thread_local std::vector<launch::ByteRange> ranges;
  ranges.clear();
  for (const Argument* argument : arguments)
    ranges.push_back({argument->address(), argument->address() + argument->bytes});
  return ranges;
}

}  // namespace

StreamOrder::StreamOrder(Device device, const Context& context) {
  if (device.kind == Device::cpu) return;
  const auto handle = reinterpret_cast<uintptr_t>(context.stream);
  queue_ = {
      {device.index, handle, handle == kPerThreadStream ? std::this_thread::get_id() : std::thread::id()},
      cuda::capture_id(device.index, context.stream)};
}

bool StreamOrder::may_be_writing(List inputs) const {
  return queue_ && recent_writes().may_be_writing(*queue_, ranges_of(inputs));
}

void StreamOrder::record(List outputs) const {
  if (queue_) recent_writes().record(*queue_, ranges_of(outputs));
}

void StreamOrder::clear() const {
  if (queue_) recent_writes().clear(*queue_);
}

}  // namespace lowmm::api
