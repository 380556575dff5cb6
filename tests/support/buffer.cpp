#include "support/buffer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "core/portability.hpp"
#include "support/gpu.hpp"

namespace lowmm::test {
namespace {

constexpr std::align_val_t kAlignment{256};

std::shared_ptr<std::byte> before_faulting_page(size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t usable = round_up(bytes, page);
  void* start = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  std::byte* end = static_cast<std::byte*>(start) + usable;
  if (mprotect(end, page, PROT_NONE) != 0) throw std::bad_alloc();
  return {end - bytes, [=](std::byte* /*data*/) { munmap(start, usable + page); }};
}

std::shared_ptr<std::byte> allocate(Device device, size_t bytes, bool exact) {
  if (bytes == 0) return nullptr;
  if (device == kGpu)
    return {gpu::allocate(bytes, exact), [exact](std::byte* data) { gpu::release(data, exact); }};
  if (exact) return before_faulting_page(bytes);
  return {static_cast<std::byte*>(operator new(bytes, kAlignment)),
          [](std::byte* data) { operator delete(data, kAlignment); }};
}

void copy(Device device, std::byte* to, const std::byte* from, size_t bytes) {
  if (device == kGpu && bytes > 0) {
    gpu::copy(to, from, bytes);
  } else {
    std::copy_n(from, bytes, to);
  }
}

}  // namespace

Buffer::Buffer(Device device, size_t bytes, bool exact)
    : device_(device), size_(bytes), data_(allocate(device, bytes, exact)) {
  fill(kPoison);
}

void Buffer::fill(std::byte value) const {
  if (device_ == kGpu && size_ > 0) {
    gpu::fill(data(), value, size_);
  } else {
    std::fill_n(data(), size_, value);
  }
}

void Buffer::write(size_t offset, std::span<const std::byte> bytes) const {
  copy(device_, data() + offset, bytes.data(), bytes.size());
}

Bytes Buffer::read(size_t offset, size_t count) const {
  Bytes bytes(count);
  copy(device_, bytes.data(), data() + offset, count);
  return bytes;
}

bool all_poison(std::span<const std::byte> bytes) {
  return static_cast<size_t>(std::ranges::count(bytes, kPoison)) == bytes.size();
}

}  // namespace lowmm::test
