#include "device/arena.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/portability.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

double gibibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

}  // namespace

void Arena::Scope::release() {
  for (; arena_.blocks_.size() > depth_; arena_.blocks_.pop_back()) {
    const Block& block = arena_.blocks_.back();
    block.chunk->used -= block.size;
    arena_.used_ -= block.size;
  }
}

Arena::Chunk& Arena::chunk_with_room(size_t bytes) {
  if (bytes <= capacity() - used_) {
    for (Chunk& chunk : chunks_) {
      if (chunk.size - chunk.used >= bytes) return chunk;
    }
    chunks_.remove_if([](const Chunk& chunk) { return chunk.used == 0; });
    for (const size_t size : {std::max(bytes, source_.chunk_bytes), bytes}) {
      if (void* memory = source_.take(size)) {
        return chunks_.emplace_back(Chunk{{memory, source_.release}, size, 0});
      }
    }
  }
  throw OutOfMemory(fmt::format("needs {:.1f} GiB more, with {:.1f} of {:.1f} GiB in use", gibibytes(bytes),
                                gibibytes(used_), gibibytes(capacity())));
}

std::span<std::byte> Arena::allocate(size_t bytes) {
  const size_t size = round_up(std::max<size_t>(bytes, 1), kAlignment);
  Chunk& chunk = chunk_with_room(size);
  blocks_.push_back({&chunk, size});
  std::byte* start = static_cast<std::byte*>(chunk.memory.get()) + chunk.used;
  chunk.used += size;
  used_ += size;
  return {start, bytes};
}

}  // namespace lowmm::bench
