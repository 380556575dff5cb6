#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lowmm/view.hpp"

namespace lowmm::test {

using Bytes = std::vector<std::byte>;

inline constexpr Device kCpu{};
inline constexpr Device kGpu{Device::cuda, 0};
inline constexpr std::byte kPoison{0xFF};  // NaN in every floating-point type

// Poisoned memory on either device, aligned to 256 bytes. An exact buffer on the CPU instead ends at a
// page that faults; on the GPU its end is a sanitizer's to watch.
class Buffer {
 public:
  Buffer(Device device, size_t bytes, bool exact);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }

  void fill(std::byte value) const;
  void write(size_t offset, std::span<const std::byte> bytes) const;
  Bytes read(size_t offset, size_t count) const;

 private:
  Device device_;
  size_t size_;
  std::shared_ptr<std::byte> data_;
};

bool all_poison(std::span<const std::byte> bytes);

}  // namespace lowmm::test
