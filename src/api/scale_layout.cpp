#include "lowmm/scale_layout.hpp"

#include "api/call.hpp"
#include "api/stream_order.hpp"
#include "core/scale_tiles.hpp"
#include "core/sizes.hpp"
#include "cpu/cpu.hpp"
#include "cuda/cuda.hpp"

namespace lowmm {
namespace {

using api::Argument;
using api::fail;

Argument check_byte_scales(const View& scales, const api::Name& name) {
  if (scales.type != DType::e8m0 && scales.type != DType::e4m3) {
    fail(Error::type, name, "has the type {}, but must be e8m0 or e4m3", lowmm::name(scales.type));
  }
  api::require_matrix_rank(scales, name);
  return api::check_view(scales, name);
}

size_t tiled_bytes(const Argument& scales) {
  const auto tiles = core::ScaleTiles::of(scales.rows(), scales.columns());
  const int64_t bytes =
      core::capped_product(scales.batch(), core::capped_product(tiles.padded_rows, tiles.padded_columns));
  if (bytes == core::kTooLarge) fail(Error::value, scales.name, "has a padded byte count that overflows");
  return static_cast<size_t>(bytes);
}

void convert(const View& scales, std::span<const std::byte> tiled, bool to_tiles, const Context& context) {
  const Argument plain = check_byte_scales(scales, {"scales"});
  const size_t bytes = tiled_bytes(plain);
  if (tiled.size() < bytes) {
    fail(Error::value, {"tiled"}, "has {} bytes, but scales_128x4_bytes() is {}", tiled.size(), bytes);
  }
  const Argument tiles = api::raw_bytes(tiled.data(), bytes, plain.device, {"tiled"});
  api::check_memory({to_tiles ? &plain : &tiles}, {to_tiles ? &tiles : &plain}, context);
  const planning::DeviceModel device = api::device_model(plain, context);
  if (bytes == 0) return;

  const core::ScaleTilesProblem problem{.batch = plain.batch(),
                                        .rows = plain.rows(),
                                        .columns = plain.columns(),
                                        .plain = plain.array<void>(),
                                        .tiled = static_cast<uint8_t*>(tiles.array<void>().data),
                                        .to_tiles = to_tiles,
                                        .device = plain.device};
  if (device.kind == Device::cpu) return cpu::convert_scale_tiles(problem, device.processors);
  cuda::convert_scale_tiles(problem, context);
  api::StreamOrder(problem.device, context).record(api::Arguments{to_tiles ? &tiles : &plain});
}

}  // namespace

size_t scales_128x4_bytes(const Dims& scale_shape) {
  return tiled_bytes(check_byte_scales({nullptr, DType::e8m0, scale_shape}, {"scale_shape"}));
}

void scales_to_128x4(const View& scales, std::span<std::byte> tiled, const Context& context) {
  convert(scales, tiled, true, context);
}

void scales_from_128x4(std::span<const std::byte> tiled, const MutableView& scales, const Context& context) {
  convert(scales, tiled, false, context);
}

}  // namespace lowmm
