#pragma once

#include <optional>
#include <span>

#include "api/argument.hpp"
#include "launch/recent_writes.hpp"
#include "lowmm/context.hpp"

namespace lowmm::api {

// Registers a GPU call in the process's launch::RecentWrites. On a CPU it does nothing.
class StreamOrder {
 public:
  using List = std::span<const Argument* const>;

  StreamOrder(Device device, const Context& context);

  bool may_be_writing(List inputs) const;
  void record(List outputs) const;
  void clear() const;

 private:
  std::optional<launch::Queue> queue_;
};

}  // namespace lowmm::api
