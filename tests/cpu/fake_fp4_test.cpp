// The vector loops of a convolution's packing step against the scalar rules, on and beside every tie.
#include "core/fake_fp4.hpp"

#include <cmath>
#include <vector>

#include "each_instruction_set.hpp"

namespace lowmm::cpu {
namespace {

TEST(FakeFp4, EveryInstructionSetFollowsTheRule) {
  for_each_instruction_set([](const simd::Kernels& simd) {
    for (const float scale : {1.0F, 0.3F, 0x1p-126F, 3e30F, 0.0F}) {
      std::vector<float> values;
      for (int quarters = -30; quarters <= 30; ++quarters) {
        const float value = 0.25F * static_cast<float>(quarters) * (scale == 0 ? 1 : scale);
        values.insert(values.end(),
                      {value, std::nextafter(value, INFINITY), std::nextafter(value, -INFINITY)});
      }
      std::vector<float> quantized = values;
      std::vector<float> rounded = values;
      simd.fake_fp4(quantized.data(), std::ssize(values), scale);
      simd.round_to_bf16(rounded.data(), std::ssize(values));
      const auto as_bf16 = [](float value) { return core::decode_bf16(core::encode_bf16(value)); };
      for (size_t i = 0; i < values.size(); ++i) {
        ASSERT_EQ(quantized[i], as_bf16(core::fake_fp4(values[i], scale))) << values[i] << " under " << scale;
        ASSERT_EQ(rounded[i], as_bf16(values[i]));
      }
    }
  });
}

}  // namespace
}  // namespace lowmm::cpu
