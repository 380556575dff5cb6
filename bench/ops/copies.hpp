// Equal copies of a dense operand, one after another in the arena.
#pragma once

#include <cstddef>

#include "device/machine.hpp"
#include "lowmm/operand.hpp"

namespace lowmm::bench {

// Its shapes and types, with no memory yet.
MutableOperand dense_operand(const Format& format, const Dims& shape, Device device);

// Every part of an operand. INT4 scales and offsets are BF16, as the inputs are.
size_t stored_bytes(const Format& format, const Dims& shape);

class Copies {
 public:
  Copies(Machine& machine, const Format& format, const Dims& shape, int count);  // throws OutOfMemory

  MutableOperand operator[](int copy) const;
  MutableOperand last() const { return (*this)[count_ - 1]; }

  void fill_normal(uint64_t seed, float deviation = 1);  // the first copy, which is unscaled
  void convert(const Operand& source);                   // unscaled values, into the first copy
  void replicate();                                      // the first copy into the others
  // Makes a copy one of the matrices of the first copy of `stack`, whose format is the same, and returns it.
  Operand take(int copy, const Copies& stack, int64_t matrix);
  void poison_last();
  void poison_all();

 private:
  Machine* machine_;
  MutableOperand first_;
  size_t stride_ = 0;
  int count_;
};

}  // namespace lowmm::bench
