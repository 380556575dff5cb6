#pragma once

#include <cstdint>

struct CUctx_st;

namespace lowmm::cuda {

// Runs a scope on a device. If the thread's current context lies on that device, it is used as it is, and it
// may be a green one. Otherwise the device's primary context is current for the scope.
class ContextGuard {
 public:
  explicit ContextGuard(int device_index);
  ~ContextGuard();
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;

 private:
  CUctx_st* previous_ = nullptr;
  bool switched_ = false;
};

uint64_t current_context_id();  // which no other context of the process ever has
int current_context_sms();

}  // namespace lowmm::cuda
