// One-byte scales (E8M0 or E4M3) in the order of 128x4 tiles that Blackwell libraries use.
// lowmm's own calls take plain scales. docs/formats.md gives the order.
#pragma once

#include <cstddef>
#include <span>

#include "lowmm/context.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// For scales of the shape [rows, columns] or [B, rows, columns], padding included.
size_t scales_128x4_bytes(const Dims& scale_shape);

// `tiled` lies on the device of `scales`. Its padding is written as zeros, and never read.
void scales_to_128x4(const View& scales, std::span<std::byte> tiled, const Context& context = {});
void scales_from_128x4(std::span<const std::byte> tiled, const MutableView& scales,
                       const Context& context = {});

}  // namespace lowmm
