#include "lowmm/lookup.hpp"

#include <algorithm>
#include <vector>

#include "grouped/rig.hpp"
#include "lowmm/registry.hpp"
#include "support/call.hpp"
#include "support/owned_operand.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

class Lookup : public DeviceTest {};

// Rows of whole vectors and ragged ones have kernels of their own.
TEST_P(Lookup, GivesTheDequantizedRowsThatItIsAskedFor) {
  const std::vector<int64_t> chosen{18, 0, 7, 7};
  const Tensor rows = integers(GetParam(), DType::i64, chosen);
  for (const char* name : {"fp8_row", "fp8_block", "int4z_g32", "nvfp4"}) {
    for (const int64_t k : {160, 150}) {
      const Format format = Format::parse(name);
      const OwnedOperand source(GetParam(), format, {19, k}, {.elements = kAlignedRows});
      source.fill(random_contents(format, 1));
      const std::vector<float> all = source.values();
      std::vector<float> expected;
      for (const int64_t row : chosen) std::copy_n(all.begin() + row * k, k, std::back_inserter(expected));

      const PackedOperand packed(source.operand(), {DType::bf16});
      for (const Operand& operand : {Operand(source.operand()), packed.operand}) {
        const Tensor out(GetParam(), DType::f32, {std::ssize(chosen), k});
        dequantize_rows(operand, rows.view(), out.view(), context_for(GetParam()));
        EXPECT_EQ(out.values(), expected) << name << " " << k;
        EXPECT_TRUE(out.guards_intact());
      }
    }
  }
}

LOWMM_ON_EVERY_DEVICE(Lookup);

}  // namespace
}  // namespace lowmm::test
