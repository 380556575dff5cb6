#include "ops/grouped_bench.hpp"

#include <functional>
#include <memory>

#include "cases/words.hpp"
#include "core/element.hpp"
#include "errors.hpp"
#include "ops/grouped_fixture.hpp"
#include "ops/moe_fixture.hpp"
#include "ops/peer_gemms.hpp"

namespace lowmm::bench {
namespace {

constexpr uint64_t kSizeSeed = 3;

using Rows = KernelBench::Rows;

// `members` outlives the entry. `note` starts the text of its plan. Variant i uses the peer's i-th algorithm
// in every group.
void add_peer(const KernelBench& bench, const SelectedKernel& selected, GemmSetup setup, Result common,
              const std::vector<Shape>& members, const std::string& note,
              std::vector<Runner::Entry>& entries) {
  setup.int32_acc = setup.kernel.a.element == DType::i8;
  common.work = grouped_work(members, setup, bench.machine.info().peaks);
  const auto enter = [&bench, &members, setup, note](const Result& row) {
    const auto fixture =
        std::make_shared<PeerGemms>(bench.machine, PeerGemms::of_groups(members, setup),
                                    cold_cache_copies(row.work.bytes, bench.machine.info(), 0));
    std::vector<std::vector<Variant>> of_shapes;
    for (const GemmFixture& gemm : fixture->gemms()) of_shapes.push_back(bench.peer->variants(gemm));
    std::vector<Variant> variants;
    for (const std::vector<Variant>& chosen : by_rank(of_shapes)) {
      variants.push_back({note + "a call for each group, " + chosen.front().plan, [chosen](int copy) {
                            for (const Variant& variant : chosen) variant.call(copy);
                          }});
    }
    bench.runner.enter(row, fixture, std::move(variants));
  };
  bench.add_peer(selected, setup, common, enter, entries);
}

void enter_groups(const KernelBench& bench, const Rows& rows, const std::vector<Shape>& members,
                  GroupLayout layout, const GemmSetup& setup) {
  const auto fixture = std::make_shared<GroupedFixture>(bench.machine, members, layout, setup);
  const auto enter = [&](auto problem_of) {
    bench.enter_plans(rows, fixture, std::invoke(problem_of, *fixture, 0),
                      [problem_of, operands = fixture.get()](int copy, const GroupedPlan& plan) {
                        operands->prepare(copy);
                        grouped_gemm(std::invoke(problem_of, *operands, copy), operands->context(), &plan);
                      });
  };
  layout == GroupLayout::list ? enter(&GroupedFixture::list) : enter(&GroupedFixture::problem);
}

}  // namespace

void time_groups(const KernelBench& bench, const GroupedShape& shape, std::optional<GroupLayout> layout,
                 bool with_quantize) {
  const std::vector<Shape> members = shape.members(bench.machine.seeded(kSizeSeed));
  Result common{.shape = shape.mean(), .tensor = shape.name, .label = shape.label()};
  for (const auto& [title, dim] : {std::pair("M", &Shape::m), {"N", &Shape::n}, {"K", &Shape::k}}) {
    common.sizes.push_back(shape.varies(dim) ? Field{title, shape.dim_label(dim)}
                                             : Field{title, members[0].*dim});
  }
  common.sizes.push_back({"groups", shape.groups});

  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : bench.kernels) {
    const GroupLayout own =
        layout.value_or(layout_named(selected.group_layout).value_or(shape.implied_layout()));
    const GemmSetup setup = bench.setup_for(selected.kernel, with_quantize);
    common.details = {{"group_layout", std::string(name(own))}, {"uneven", shape.uneven()}};
    common.work = grouped_work(members, setup, bench.machine.info().peaks);
    add_peer(bench, selected, setup, common, members, "", entries);
    const auto enter = [&bench, &shape, &members, own, setup](const Rows& rows) {
      if (const std::string why = shape.why_unfit(own); !why.empty()) throw Unsupported(why);
      enter_groups(bench, rows, members, own, setup);
    };
    KernelBench::add_ours(selected, setup, common, enter, entries);
  }
  bench.runner.run_shape([] {}, entries);
}

void time_experts(const KernelBench& bench, const MoeShape& shape, double memory_gbps) {
  const MoeRouting routing(shape, bench.machine);
  const std::vector<Shape> gemms = routing.gemms();
  Result common{.op = Op::moe,
                .shape = shape.gemm_shape(),
                .label = shape.label(),
                .sizes = {{"tokens", shape.tokens},
                          {"experts", shape.experts},
                          {"top_k", shape.top_k},
                          {"hidden", shape.hidden},
                          {"intermediate", shape.intermediate}}};
  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : bench.kernels) {
    common.details = {{"experts_read", std::ssize(routing.sizes)}};
    if (memory_gbps > 0)
      common.details.push_back({"read_us", routing.expert_bytes(selected.kernel.w) / memory_gbps * 1e-3});
    common.work = routing.work(selected.kernel, bench.machine.info().peaks);
    add_peer(bench, selected, bench.setup_for(selected.kernel, false), common, gemms,
             "only the GEMMs: ", entries);
    const GemmSetup setup = bench.setup_for(selected.kernel, true);
    const auto enter = [&bench, &routing, setup](const Rows& rows) {
      const auto fixture = std::make_shared<MoeFixture>(bench.machine, routing, setup);
      bench.enter_plans(rows, fixture, fixture->layer(0),
                        [operands = fixture.get()](int copy, const MoePlan& plan) {
                          moe(operands->layer(copy), operands->context(), &plan);
                        });
    };
    KernelBench::add_ours(selected, setup, common, enter, entries);
  }
  bench.runner.run_shape([] {}, entries);
}

}  // namespace lowmm::bench
