// What every operator does around its call of the library.
#pragma once

#include <torch/csrc/stable/library.h>

#include "operand.hpp"

namespace lowmm::bindings {

// Empty if lowmm runs there. A build for the CPU says how to get the other.
std::string unavailable(Device device);

// As an int, such that a value which is out of range stays so.
int saturated(int64_t value);

// A contiguous tensor, or nothing if memory has run out. `dtype` is one of the stable ABI's.
OptionalTensor try_allocate(std::span<const int64_t> shape, int32_t dtype, Device device);
Tensor allocate(size_t bytes, Device device, std::string_view name);

// torch's current stream and thread count, and a workspace from torch's allocator. The allocator gives the
// workspace out again only to later work on the same stream, so it may be freed as soon as the call returns.
class Call {
 public:
  Call(Device device, std::string_view name, int64_t max_sms = 0);

  const Context& context(size_t workspace_bytes = 0);

 private:
  Device device_;
  Context context_;
  OptionalTensor workspace_;
};

// Which Python exception a C++ one becomes differs between versions of torch, so the text names the type,
// and lowmm/_native.py raises it.
[[noreturn]] void rethrow(const Error& error);

using BoxedKernel = void (*)(StableIValue*, uint64_t, uint64_t);

template <BoxedKernel kernel>
void with_named_errors(StableIValue* stack, uint64_t arguments, uint64_t results) {
  try {
    kernel(stack, arguments, results);
  } catch (const Error& error) {
    rethrow(error);
  }
}

}  // namespace lowmm::bindings
