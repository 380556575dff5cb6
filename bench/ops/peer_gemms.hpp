// The vendor's way to run groups or a layer: one dense GEMM after another, each on operands of its own, in
// the layout that the vendor likes best.
#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "peers/peer.hpp"

namespace lowmm::bench {

class PeerGemms final : public Fixture {
 public:
  using List = std::vector<std::pair<Shape, GemmSetup>>;

  // Groups of one shape are the matrices of one GEMM. The largest come first, and give the row its accuracy.
  static List of_groups(const std::vector<Shape>& members, const GemmSetup& setup);

  PeerGemms(Machine& machine, const List& gemms, int copies);  // throws OutOfMemory

  std::deque<GemmFixture>& gemms() { return fixtures_; }

  void poison() override;
  Verdict check() override;  // the first fault, or else the accuracy of the first GEMM

 private:
  std::deque<GemmInputs> inputs_;
  std::deque<GemmFixture> fixtures_;
};

}  // namespace lowmm::bench
