#include "ops/grouped_peer.hpp"

#include <algorithm>
#include <map>

#include "ops/grouped_fixture.hpp"

namespace lowmm::bench {

GroupedPeer::GroupedPeer(Machine& machine, std::span<const Shape> members, GemmSetup setup)
    : Fixture(cold_cache_copies(grouped_work(members, setup, {}).bytes, machine.info(), 0)) {
  setup.for_us = false;
  setup.for_peer = setup.call_for_each = true;
  setup.copies = rotation.copies;
  std::map<Shape, int64_t> counts;
  for (const Shape& member : members) {
    if (member.m > 0 && member.k > 0) ++counts[member];
  }
  for (const auto& [member, count] : counts) {
    const Shape shape{member.m, member.n, member.k, count};
    Copies a(machine, {DType::bf16}, shape.dims(shape.m, shape.k), 1);
    Copies w(machine, {DType::bf16}, shape.dims(shape.n, shape.k), 1);
    a.fill_normal(kActivationSeed);
    w.fill_normal(kWeightSeed);
    inputs_.push_back({shape, a[0], w[0], GemmCheck(machine, shape, a[0], w[0])});
    fixtures_.emplace_back(machine, inputs_.back(), setup);
  }
}

std::vector<Variant> GroupedPeer::variants(Peer& peer) const {
  std::vector<std::vector<Variant>> of_shapes;
  size_t most = 0;
  for (const GemmFixture& fixture : fixtures_) {
    of_shapes.push_back(peer.variants(fixture));
    most = std::max(most, of_shapes.back().size());
  }
  std::vector<Variant> result;
  for (size_t rank = 0; rank < most; ++rank) {
    std::vector<Variant> chosen;
    chosen.reserve(of_shapes.size());
    for (const std::vector<Variant>& all : of_shapes) chosen.push_back(all[rank < all.size() ? rank : 0]);
    result.push_back({"a call for each group, " + chosen.back().plan, [chosen](int copy) {
                        for (const Variant& variant : chosen) variant.call(copy);
                      }});
  }
  return result;
}

void GroupedPeer::poison() {
  for (GemmFixture& fixture : fixtures_) fixture.poison();
}

Verdict GroupedPeer::check() {
  Verdict verdict;
  for (GemmFixture& fixture : fixtures_) {
    verdict = fixture.check();
    if (!verdict.fault.empty()) break;
  }
  return verdict;
}

}  // namespace lowmm::bench
