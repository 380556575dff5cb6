// The quantizers as docs/formats.md states them, with none of the library's code.
#pragma once

#include <cstdint>
#include <vector>

#include "convert/quantize_cases.hpp"

namespace lowmm::test {

// The codes of each of OwnedOperand::parts().
using PartCodes = std::vector<std::vector<uint32_t>>;

PartCodes by_the_rule(const QuantizeCase& problem);

}  // namespace lowmm::test
