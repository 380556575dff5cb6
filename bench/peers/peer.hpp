// The vendor's library: what a user would call instead of us.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "device/machine.hpp"
#include "errors.hpp"
#include "ops/gemm_fixture.hpp"

namespace lowmm::bench {

class Peer {
 public:
  virtual ~Peer() = default;

  virtual std::string version() const = 0;
  virtual bool has_microscaling() const { return false; }  // MXFP8 and NVFP4, on this device

  // The library's algorithms for the fixture's GEMM, with any layout of its own prepared. Throws Unsupported.
  virtual std::vector<Variant> variants(const GemmFixture& fixture) = 0;
};

// Each throws Unsupported, with the reason why the library cannot be used.
std::unique_ptr<Peer> open_onednn(Machine& machine);
std::unique_ptr<Peer> open_cublas(Machine& machine);  // only in a build with its header

inline std::unique_ptr<Peer> open_peer(Machine& machine) {
  if (machine.device().kind == Device::cpu) return open_onednn(machine);
#ifdef LOWMM_BENCH_CUBLAS
  return open_cublas(machine);
#else
  throw Unsupported("cublasLt.h was not found when this program was built");
#endif
}

}  // namespace lowmm::bench
