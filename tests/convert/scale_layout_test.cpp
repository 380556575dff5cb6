#include <array>

#include "core/sizes.hpp"
#include "support/nearest_code.hpp"
#include "support/suite.hpp"
#include "support/tensor.hpp"

namespace lowmm::test {
namespace {

// The tiles, walked in the order in which their bytes lie.
std::vector<uint32_t> tiled_codes(const std::vector<uint32_t>& plain, int64_t rows, int64_t columns) {
  std::vector<uint32_t> tiled;
  for (int64_t first = 0; first < std::ssize(plain); first += rows * columns) {
    for (int64_t top = 0; top < rows; top += 128) {
      for (int64_t left = 0; left < columns; left += 4) {
        for (int64_t byte = 0; byte < 512; ++byte) {
          const int64_t row = top + byte / 16 + byte / 4 % 4 * 32;
          const int64_t column = left + byte % 4;
          tiled.push_back(row < rows && column < columns ? plain[first + row * columns + column] : 0);
        }
      }
    }
  }
  return tiled;
}

using ScaleLayout = DeviceTest;

TEST_P(ScaleLayout, ConvertsBothWays) {
  const Context context = context_for(GetParam());
  for (const Dims& shape : std::to_array<Dims>({{1, 1}, {128, 4}, {129, 5}, {300, 90}, {3, 33, 7}, {0, 5}})) {
    for (const Layout& layout : {Layout{}, Layout{.offset = 1, .pad = 3}, Layout{.transposed = true}}) {
      SCOPED_TRACE(core::text(shape) + text("scales", layout));
      const DType type = layout.transposed ? DType::e4m3 : DType::e8m0;
      const Tensor scales(GetParam(), type, shape, layout);
      scales.fill([type](int64_t row, int64_t column) {
        return static_cast<float>(decoded(type, 1 + (row * 7 + column) % 113));
      });
      const Tensor tiled = raw_memory(GetParam(), scales_128x4_bytes(shape), layout.offset);
      scales_to_128x4(scales.view(), tiled.span(), context);
      EXPECT_TRUE(same_codes(tiled.codes(),
                             tiled_codes(scales.codes(), shape[shape.size() - 2], scales.columns()), 512));
      EXPECT_TRUE(tiled.guards_intact());

      const Tensor back(GetParam(), type, shape, layout);
      scales_from_128x4(tiled.span(), back.view(), context);
      EXPECT_TRUE(back.image() == scales.image());
    }
  }
}

TEST_P(ScaleLayout, RefusesBadInput) {
  const Tensor scales(GetParam(), DType::e8m0, {5, 3});
  const Tensor floats(GetParam(), DType::f32, {5, 3});
  const Tensor tiled = raw_memory(GetParam(), 512);
  const MutableView inside{tiled.span().data(), DType::e8m0, {5, 3}, {}, GetParam()};
  EXPECT_TRUE(
      refuses([&] { scales_to_128x4(floats.view(), tiled.span()); }, "scales", "e8m0 or e4m3", Error::type));
  EXPECT_TRUE(refuses([&] { scales_to_128x4(scales.view(), tiled.span().first(511)); }, "tiled", "is 512"));
  EXPECT_TRUE(refuses([&] { scales_from_128x4(tiled.span(), inside); }, "scales", "overlaps tiled"));
  EXPECT_TRUE(refuses([] { scales_128x4_bytes({7}); }, "scale_shape", "2 dimensions"));
  EXPECT_TRUE(refuses([] { scales_128x4_bytes({1, int64_t{1} << 60}); }, "scale_shape", "overflows"));
  EXPECT_TRUE(tiled.untouched());
}

LOWMM_ON_EVERY_DEVICE(ScaleLayout);

}  // namespace
}  // namespace lowmm::test
