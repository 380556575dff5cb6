#include "ops/peer_gemms.hpp"

#include <functional>
#include <map>

namespace lowmm::bench {

PeerGemms::List PeerGemms::of_groups(const std::vector<Shape>& members, const GemmSetup& setup) {
  std::map<Shape, int64_t, std::greater<>> counts;
  for (const Shape& member : members) {
    if (member.m > 0 && member.k > 0) ++counts[member];
  }
  List gemms;
  for (const auto& [member, count] : counts)
    gemms.emplace_back(Shape{member.m, member.n, member.k, count}, setup);
  return gemms;
}

PeerGemms::PeerGemms(Machine& machine, const List& gemms, int copies) : Fixture(copies) {
  for (auto [shape, setup] : gemms) {
    setup.for_peer = setup.call_for_each = true;
    setup.int32_acc = setup.kernel.a.element == DType::i8;
    setup.copies = copies;
    Copies a(machine, {DType::bf16}, shape.dims(shape.m, shape.k), 1);
    Copies w(machine, {DType::bf16}, shape.dims(shape.n, shape.k), 1);
    a.fill_normal(kActivationSeed);
    w.fill_normal(kWeightSeed);
    inputs_.push_back({shape, a[0], w[0], GemmCheck(machine, shape, a[0], w[0])});
    fixtures_.emplace_back(machine, inputs_.back(), setup);
  }
}

void PeerGemms::poison() {
  for (GemmFixture& fixture : fixtures_) fixture.poison();
}

Verdict PeerGemms::check() {
  Verdict first;
  for (GemmFixture& fixture : fixtures_) {
    Verdict verdict = fixture.check();
    if (!verdict.fault.empty()) return verdict;
    if (!first.accuracy) first = verdict;
  }
  return first;
}

}  // namespace lowmm::bench
