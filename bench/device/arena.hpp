// A stack allocator that keeps its memory between cases, because cudaMalloc and cudaFree (or a CPU's
// page faults) would take longer than the measurements.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <span>
#include <vector>

namespace lowmm::bench {

class Arena {
 public:
  static constexpr size_t kAlignment = 1024;

  struct Source {
    void* (*take)(size_t bytes);  // null when there is no room
    void (*release)(void* memory);
    size_t chunk_bytes;
    size_t capacity;
  };

  // Releases whatever was allocated during its life.
  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), depth_(arena.blocks_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { release(); }

    void release();

   private:
    Arena& arena_;
    size_t depth_;
  };

  explicit Arena(const Source& source) : source_(source) {}

  std::span<std::byte> allocate(size_t bytes);  // throws OutOfMemory
  size_t used() const { return used_; }
  size_t capacity() const { return source_.capacity; }

 private:
  struct Chunk {
    std::unique_ptr<void, void (*)(void*)> memory;
    size_t size;
    size_t used;
  };
  struct Block {
    Chunk* chunk;
    size_t size;
  };

  Chunk& chunk_with_room(size_t bytes);

  Source source_;
  std::list<Chunk> chunks_;
  std::vector<Block> blocks_;
  size_t used_ = 0;
};

}  // namespace lowmm::bench
