// Reordering weights once, so that every later GEMM reads them faster. No value changes.
#pragma once

#include <cstddef>
#include <span>

#include "lowmm/context.hpp"
#include "lowmm/format.hpp"
#include "lowmm/operand.hpp"

namespace lowmm {

// Null data is allowed.
size_t packed_bytes(const Operand& weights, const Format& activations);

// Copies the weights and their scales into `into`, which lies on their device and is aligned to 16
// bytes. The result points there, is marked constant and serves every M. Its bytes are not a file format.
Operand pack(const Operand& weights, const Format& activations, std::span<std::byte> into,
             const Context& context = {});

// What pack() returns for such weights, over bytes that it has filled, or a copy of them on the same kind
// of device. Only the shape, format, types and device of `weights` count, so null data is allowed.
Operand as_packed(const Operand& weights, const Format& activations, std::span<const std::byte> bytes);

void unpack(const Operand& packed, const MutableOperand& plain, const Context& context = {});

}  // namespace lowmm
