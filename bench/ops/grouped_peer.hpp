// The vendor's way to multiply groups: one call for each, with the sizes known on the host.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "peers/peer.hpp"

namespace lowmm::bench {

// Groups of one shape are the matrices of one dense fixture, in the layout that the vendor likes best.
class GroupedPeer final : public Fixture {
 public:
  GroupedPeer(Machine& machine, std::span<const Shape> members, GemmSetup setup);  // throws OutOfMemory

  // Variant i uses the peer's i-th algorithm in every group. Throws Unsupported.
  std::vector<Variant> variants(Peer& peer) const;

  void poison() override;
  Verdict check() override;  // the first fault, or else the accuracy of the largest groups

 private:
  std::deque<GemmInputs> inputs_;
  std::deque<GemmFixture> fixtures_;
};

}  // namespace lowmm::bench
