// The vendor's library for convolutions.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/machine.hpp"
#include "errors.hpp"
#include "ops/conv_fixture.hpp"

namespace lowmm::bench {

class ConvPeer {
 public:
  virtual ~ConvPeer() = default;

  virtual std::string version() const = 0;

  // The library's algorithms for the fixture's convolution, with the filter reordered as they need. Throws
  // Unsupported or OutOfMemory.
  virtual std::vector<Variant> variants(ConvFixture& fixture) = 0;
};

// Each throws Unsupported, with the reason why the library cannot be used.
std::unique_ptr<ConvPeer> open_onednn_conv(Machine& machine);
std::unique_ptr<ConvPeer> open_cudnn(Machine& machine);  // only in a build with its header

}  // namespace lowmm::bench
