// What the host can see is refused by name, before anything is written.
#include <cmath>

#include "gemm/rig.hpp"
#include "grouped/moe_rig.hpp"
#include "grouped/rig.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

template <class Problem>
struct Fault {
  std::string_view argument;
  std::string_view words;
  std::function<void(Problem&)> change;
  Error::Code code = Error::value;
};

template <class Problem, class Call>
void expect_refusals(const Problem& valid, const Call& call, const std::vector<Fault<Problem>>& faults) {
  for (const Fault<Problem>& fault : faults) {
    Problem problem = valid;
    fault.change(problem);
    EXPECT_TRUE(refuses([&] { call(problem); }, fault.argument, fault.words, fault.code));
  }
}

Device other_device(Device device) { return device == kCpu ? kGpu : kCpu; }

using BadGroups = DeviceTest;

TEST_P(BadGroups, AreRefusedByName) {
  const GroupedRig rig({Grouping::stacked, {3, 5}, {.n = 16, .k = 32}}, GetParam());
  using G = GroupedGemm;
  const auto scatter = [](G& p) { p.groups.scatter = p.groups.values; };
  expect_refusals<G>(
      rig.gemm(), [&](const G& problem) { grouped_gemm(problem, rig.context()); },
      {{"groups.values", "int32 or int64", [](G& p) { p.groups.values = {}; }, Error::type},
       {"groups.values", "int32 or int64", [](G& p) { p.groups.values.type = DType::f32; }, Error::type},
       {"groups.values", "1 dimension", [](G& p) { p.groups.values.shape = {2, 1}; }},
       {"groups.values", "null", [](G& p) { p.groups.values.data = nullptr; }},
       {"groups.values", "aligned to 8",
        [](G& p) { p.groups.values = {static_cast<const int*>(p.groups.values.data) + 1, DType::i64, {2}}; }},
       {"groups.values", "one device", [](G& p) { p.groups.values.device = other_device(GetParam()); },
        Error::device},
       {"groups.values", "the most is", [](G& p) { p.groups.values.shape = {1 << 21}; }},
       {"groups.values", "each of the 8 rows", [](G& p) { p.groups.kind = Groups::ids; }},
       {"groups.kind", "sizes, ends", [](G& p) { p.groups.kind = static_cast<Groups::Kind>(9); }},
       {"groups.axis", "m or k", [](G& p) { p.groups.axis = static_cast<Groups::Axis>(9); }},
       {"groups.axis", "only sizes and ends",
        [](G& p) { p.groups = {Groups::masked, p.groups.values, Groups::k}; }},
       {"groups.scatter", "each of the 8 rows", scatter},
       {"groups.scatter", "share the rows", [&](G& p) { scatter(p), p.groups.kind = Groups::masked; }},
       {"groups.expected_size", "negative", [](G& p) { p.groups.expected_size = -1; }},
       {"w", "G = 1", [](G& p) { p.groups.values.shape = {1}; }},
       {"w", "[G, N, K]", [](G& p) { p.w.data.shape = {16, 32}; }},
       {"w", "divide K", [](G& p) { p.groups.axis = Groups::k; }},
       {"w", "(K) must be equal", [](G& p) { p.w.data.shape[2] = 31; }},
       {"a", "masked", [](G& p) { p.groups.kind = Groups::masked; }},
       {"a", "unless the groups are masked", [](G& p) { p.a.data.shape = {2, 4, 32}; }},
       {"a", "at most 2147483647", [](G& p) { p.a.data.shape[0] = int64_t{1} << 31; }},
       {"a", "int32", [](G& p) { p.a.data.type = DType::i32; }, Error::type},
       {"out", "give [8, 16]", [](G& p) { p.out.shape = {7, 16}; }},
       {"out", "overlaps groups.values", [](G& p) { p.groups.values.data = p.out.data; }},
       {"bias", "B = 2", [](G& p) { p.options.bias = {p.a.data.data, DType::bf16, {3, 16}}; }}});
  EXPECT_TRUE(rig.out().untouched());
}

TEST_P(BadGroups, DoNotFitAnotherProblemsPlan) {
  const GroupedRig rig({Grouping::stacked, {3, 5}, {.n = 16, .k = 32}}, GetParam());
  const GroupedRig larger({Grouping::stacked, {3, 6}, {.n = 16, .k = 32}}, GetParam());
  const GroupedRig ends({Grouping::offsets, {3, 5}, {.n = 16, .k = 32}}, GetParam());
  const GroupedPlan best = grouped_plan(rig.gemm());
  EXPECT_TRUE(refuses([&] { grouped_gemm(larger.gemm(), {}, &best); }, "plan", "M = 9"));
  EXPECT_TRUE(refuses([&] { grouped_gemm(ends.gemm(), {}, &best); }, "plan", "other formats"));
  EXPECT_TRUE(refuses([&] { grouped_plan(rig.gemm(), "tile=3x3"); }, "plan", "matches no plan"));
  EXPECT_EQ(grouped_plan(rig.gemm(), best.describe()).describe(), best.describe());
}

TEST_P(BadGroups, InAListAreNamedWithTheirPlace) {
  const Rig first({.m = 2, .n = 16, .k = 16}, GetParam());
  const Rig second({.m = 2, .n = 16, .k = 16}, GetParam());
  using L = std::vector<Gemm>;
  expect_refusals<L>(
      {first.gemm(), second.gemm()}, [&](const L& list) { grouped_gemm(list, first.context()); },
      {{"problems[1].out", "give [2, 16]", [](L& p) { p[1].out.shape = {2, 15}; }},
       {"problems[1].a", "null", [](L& p) { p[1].a.data.data = nullptr; }},
       {"problems[1].w", "one pair of formats",
        [](L& p) { p[1].w = {{p[1].w.data.data, DType::f16, {16, 16}, {}, GetParam()}}; }, Error::type},
       {"problems[1].math", "a list has one", [](L& p) { p[1].options.math = Math::tf32; }},
       {"problems[0].out", "overlaps problems[1].a", [](L& p) { p[1].a.data = p[0].out; }}});
  EXPECT_TRUE(first.out().untouched());
  EXPECT_NO_THROW(grouped_gemm(std::span<const Gemm>()));
  EXPECT_TRUE(refuses([] { grouped_plan(std::span<const Gemm>()); }, "problems", "0 members"));
}

TEST_P(BadGroups, CannotTransposeScalesThatFollowK) {
  const OwnedOperand rows(GetParam(), Format::parse("fp8_row"), {4, 8});
  EXPECT_TRUE(refuses([&] { transposed(rows.operand()); }, "operand", "fp8_row", Error::type));
}

TEST_P(BadGroups, OfAnExpertLayerAreRefusedByName) {
  const MoeRig rig({.tokens = 3, .top_k = 2, .experts = 4, .hidden = 32, .width = 16}, GetParam());
  const auto clamped = [](Moe& p) -> MoeOptions& {
    p.options.act = {};
    p.options.swiglu = Swiglu::clamped;
    return p.options;
  };
  const auto from_logits = [](Moe& p) {
    p.logits = std::exchange(p.topk_weights, {});
    p.topk_ids = {};
    p.routing.top_k = 1;
  };
  expect_refusals<Moe>(
      rig.layer(), [&](const Moe& problem) { moe(problem, rig.context()); },
      {{"workspace", "moe_workspace_bytes()", [](Moe& /*p*/) {}, Error::workspace},
       {"x", "[T, H]", [](Moe& p) { p.x.data.shape = {1, 3, 32}; }},
       {"topk_ids", "int32 or int64", [](Moe& p) { p.topk_ids.type = DType::f32; }, Error::type},
       {"topk_ids", "each of the 3 rows", [](Moe& p) { p.topk_ids.shape = {2, 2}; }},
       {"topk_ids", "at least one", [](Moe& p) { p.topk_ids.shape = {3, 0}; }},
       {"topk_ids", "at most", [](Moe& p) { p.topk_ids.shape = {3, 1 << 29}; }},
       {"topk_ids", "null", [](Moe& p) { p.topk_ids.data = nullptr; }},
       {"topk_weights", "fp32, bf16 or fp16", [](Moe& p) { p.topk_weights.type = DType::i32; }, Error::type},
       {"topk_weights", "that of topk_ids", [](Moe& p) { p.topk_weights.shape = {3, 1}; }},
       {"gate_up", "[E, 2 I, H]", [](Moe& p) { p.gate_up.data.shape = {4, 31, 32}; }},
       {"gate_up", "H = 32", [](Moe& p) { p.gate_up.data.shape = {4, 32, 16}; }},
       {"gate_up", "from 1 to 8192", [](Moe& p) { p.gate_up.data.shape[0] = kMaxExperts + 1; }},
       {"down", "[4, 32, 16]", [](Moe& p) { p.down.data.shape = {4, 16, 32}; }},
       {"down", "one device", [](Moe& p) { p.down.data.device = other_device(GetParam()); }, Error::device},
       {"down_bias", "N = 32", [](Moe& p) { p.options.down_bias = p.topk_weights; }},
       {"out", "that of x", [](Moe& p) { p.out.shape = {3, 16}; }},
       {"out", "overlaps x", [](Moe& p) { p.x.data = p.out; }},
       {"activations", "", [](Moe& p) { p.options.activations = {DType::i4}; }, Error::type},
       {"swiglu", "plain or clamped", [](Moe& p) { p.options.swiglu = static_cast<Swiglu>(7); }},
       {"swiglu", "act is given too", [](Moe& p) { p.options.swiglu = Swiglu::clamped; }},
       {"down", "no gate", [](Moe& p) { p.options.act = {Activation::relu2}; }},
       {"residual", "that of out", [](Moe& p) { p.options.residual = p.topk_weights; }},
       {"shared_experts", "from 0 to 3", [](Moe& p) { p.options.shared_experts = 4; }},
       {"shared_weights", "T = 3", [](Moe& p) { p.options.shared_weights = p.topk_weights; }},
       {"expert_map", "[all experts]", [](Moe& p) { p.options.expert_map = p.topk_ids; }},
       {"routing", "no logits", [](Moe& p) { p.routing.top_k = 2; }},
       {"logits", "must be left out", [](Moe& p) { p.logits = p.topk_weights; }},
       {"logits", "no expert_map", from_logits},
       {"alpha", "finite", [&](Moe& p) { clamped(p).alpha = NAN; }},
       {"limit", "positive", [&](Moe& p) { clamped(p).limit = 0; }}});
  EXPECT_TRUE(rig.out().untouched());
}

LOWMM_ON_EVERY_DEVICE(BadGroups);

}  // namespace
}  // namespace lowmm::test
