#include "ops/grouped_bench.hpp"

#include <functional>
#include <memory>

#include "core/element.hpp"
#include "errors.hpp"
#include "ops/grouped_fixture.hpp"
#include "ops/grouped_peer.hpp"
#include "ops/moe_fixture.hpp"

namespace lowmm::bench {
namespace {

constexpr uint64_t kSizeSeed = 3;
constexpr uint64_t kRoutingSeed = 4;

using Rows = std::vector<Result>;

GemmSetup setup_for(const GroupedBench& bench, const Kernel& kernel, bool with_quantize) {
  return {.kernel = kernel,
          .fast_accum = bench.fast_accum && takes_fast_accum(kernel),
          .with_quantize = with_quantize && kernel.a.scaled};
}

Result row_for(Result row, const SelectedKernel& selected, const GemmSetup& setup,
               std::string_view provider) {
  row.kernel = selected.name;
  row.fast_accum = setup.fast_accum;
  row.with_quantize = setup.with_quantize;
  row.provider = provider;
  row.aliases = selected.aliases_for(provider);
  return row;
}

// `members` outlives the entry. `note` starts the text of its plan.
void add_peer(GroupedBench& bench, const SelectedKernel& selected, GemmSetup setup, const Result& common,
              const std::vector<Shape>& members, const std::string& note,
              std::vector<Runner::Entry>& entries) {
  if (bench.peer == nullptr ||
      !(selected.vendor || (selected.vendor_if_native && bench.peer->has_microscaling())))
    return;
  setup.int32_acc = setup.kernel.a.element == DType::i8;
  Result row = row_for(common, selected, setup, vendor_of(bench.machine.device().kind));
  row.role = selected.baseline ? Role::baseline : Role::peer;
  row.work = grouped_work(members, setup, bench.machine.info().peaks);
  entries.push_back({{row}, [&bench, &members, setup, row, note] {
                       const auto fixture = std::make_shared<GroupedPeer>(bench.machine, members, setup);
                       std::vector<Variant> variants;
                       try {
                         variants = fixture->variants(*bench.peer);
                       } catch (const Unsupported& error) {
                         bench.runner.refuse(row, Status::unsupported, error.what());
                         return;
                       }
                       for (Variant& variant : variants) variant.plan.insert(0, note);
                       bench.runner.enter(row, fixture, std::move(variants));
                     }});
}

void add_ours(const SelectedKernel& selected, const GemmSetup& setup, const Result& common,
              const std::function<void(const Rows&)>& enter, std::vector<Runner::Entry>& entries) {
  Rows rows;
  for (const std::string& provider : selected.our_providers)
    rows.push_back(row_for(common, selected, setup, provider));
  if (!rows.empty()) entries.push_back({rows, [=] { enter(rows); }});
}

// call(copy, plan) runs a problem like `first`.
template <class Problem, class CallWith>
void enter_plans(GroupedBench& bench, const Rows& rows, const std::shared_ptr<Fixture>& fixture,
                 const Problem& first, const CallWith& call) {
  for (Result row : rows) {
    for (const auto& chosen : bench.plans.resolve(first, row.provider, bench.machine.context())) {
      row.plan = chosen.text;
      row.forced_plan = chosen.forced;
      if (chosen.plan) {
        bench.runner.enter(row, fixture,
                           {{chosen.text, [call, plan = *chosen.plan](int copy) { call(copy, plan); }}});
      } else {
        bench.runner.refuse(row, Status::unsupported, chosen.why_illegal);
      }
    }
  }
}

void enter_groups(GroupedBench& bench, const Rows& rows, const std::vector<Shape>& members,
                  GroupLayout layout, const GemmSetup& setup) {
  const auto fixture = std::make_shared<GroupedFixture>(bench.machine, members, layout, setup);
  const auto enter = [&](auto problem_of) {
    enter_plans(bench, rows, fixture, std::invoke(problem_of, *fixture, 0),
                [problem_of, operands = fixture.get(), &context = bench.machine.context()](
                    int copy, const GroupedPlan& plan) {
                  operands->prepare(copy);
                  grouped_gemm(std::invoke(problem_of, *operands, copy), context, &plan);
                });
  };
  layout == GroupLayout::list ? enter(&GroupedFixture::list) : enter(&GroupedFixture::problem);
}

}  // namespace

void GroupedBench::run(const GroupedShape& shape, std::optional<GroupLayout> layout, bool with_quantize) {
  const std::vector<Shape> members = shape.members(machine.seeded(kSizeSeed));
  Result common{.shape = shape.mean(), .tensor = shape.name, .label = shape.label()};
  for (const auto& [title, dim] : {std::pair("M", &Shape::m), {"N", &Shape::n}, {"K", &Shape::k}}) {
    common.sizes.push_back(shape.varies(dim) ? Field{title, shape.dim_label(dim)}
                                             : Field{title, members[0].*dim});
  }
  common.sizes.push_back({"groups", shape.groups});

  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : kernels) {
    const GroupLayout own =
        layout.value_or(layout_named(selected.group_layout).value_or(shape.implied_layout()));
    const GemmSetup setup = setup_for(*this, selected.kernel, with_quantize);
    common.details = {{"group_layout", std::string(name(own))}, {"uneven", shape.uneven()}};
    common.work = grouped_work(members, setup, machine.info().peaks);
    add_peer(*this, selected, setup, common, members, "", entries);
    const auto enter = [this, &shape, &members, own, setup](const Rows& rows) {
      if (const std::string why = shape.why_unfit(own); !why.empty()) throw Unsupported(why);
      enter_groups(*this, rows, members, own, setup);
    };
    add_ours(selected, setup, common, enter, entries);
  }
  runner.run_shape([] {}, entries);
}

void GroupedBench::run(const MoeShape& shape, const std::string& name, double memory_gbps) {
  const MoeRouting routing(shape, machine.seeded(kRoutingSeed));
  const std::vector<Shape> gemms = routing.gemms();
  Result common{.op = Op::moe,
                .shape = shape.gemm_shape(),
                .tensor = name,
                .label = shape.label(),
                .sizes = {{"tokens", shape.tokens},
                          {"experts", shape.experts},
                          {"top_k", shape.top_k},
                          {"hidden", shape.hidden},
                          {"intermediate", shape.intermediate}}};
  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : kernels) {
    common.details = {{"experts_read", std::ssize(routing.sizes)}};
    if (memory_gbps > 0)
      common.details.push_back({"read_us", routing.expert_bytes(selected.kernel.w) / memory_gbps * 1e-3});
    common.work = routing.work(selected.kernel, machine.info().peaks);
    add_peer(*this, selected, setup_for(*this, selected.kernel, false), common, gemms,
             "only the GEMMs: ", entries);
    const GemmSetup setup = setup_for(*this, selected.kernel, true);
    const auto enter = [this, &routing, setup](const Rows& rows) {
      const auto fixture = std::make_shared<MoeFixture>(machine, routing, setup);
      enter_plans(*this, rows, fixture, fixture->layer(0),
                  [operands = fixture.get()](int copy, const MoePlan& plan) {
                    moe(operands->layer(copy), operands->context(), &plan);
                  });
    };
    add_ours(selected, setup, common, enter, entries);
  }
  runner.run_shape([] {}, entries);
}

}  // namespace lowmm::bench
