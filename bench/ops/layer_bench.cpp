#include "ops/layer_bench.hpp"

#include <algorithm>
#include <memory>

#include "cases/words.hpp"
#include "ops/layer_fixture.hpp"
#include "ops/peer_gemms.hpp"

namespace lowmm::bench {
namespace {

// The routing is the same for every kernel and provider.
struct RoutedCase : LayerCase {
  std::optional<MoeRouting> routing;
};

// Of the experts, only the chosen ones count.
double weight_bytes(const RoutedCase& one, const Kernel& kernel) {
  double bytes = one.routing ? one.routing->expert_bytes(kernel.w) : 0;
  for (const LayerCase::Call& call : one.calls) {
    bytes += static_cast<double>(stored_bytes(kernel_of(one, call, kernel).w, {call.shape.n, call.shape.k}));
  }
  return bytes;
}

Work work_of(const RoutedCase& one, const Kernel& kernel, const Peaks& peaks) {
  Work work{0, weight_bytes(one, kernel), peak_for(kernel, peaks)};
  for (const Projection& projection : one.layer.projections) {
    work.flops += one.routing && projection.experts ? one.routing->work(kernel, peaks).flops
                                                    : Shape{one.tokens, projection.n(), projection.k}.flops();
    work.bytes += static_cast<double>(
        stored_bytes(token_format(kernel), {one.tokens, projection.k + projection.outputs()}));
  }
  return work;
}

// Enough for a cold cache. A GPU has at least eight, if the model has as many and they fit.
int layer_count(Machine& machine, const RoutedCase& one, const Kernel& kernel) {
  constexpr double kUsualLayers = 8;
  const double bytes = weight_bytes(one, kernel);
  const size_t room = machine.device().kind == Device::cpu ? 0 : machine.arena().capacity();
  double held = work_of(one, kernel, {}).bytes;
  if (one.routing)
    held += static_cast<double>(one.routing->shape.experts) * one.routing->bytes_of_one(kernel.w) -
            one.routing->expert_bytes(kernel.w);
  const double fitting = static_cast<double>(room) / 4 / held;
  const double usual = std::min({kUsualLayers, static_cast<double>(one.layer.count), fitting});
  return std::max(cold_cache_copies(bytes, machine.info(), fitting < 1 ? 0 : room), static_cast<int>(usual));
}

std::optional<double> foreign_us(const KernelBench& bench, const LayerCase& one, const LayerFlow& flow,
                                 const std::shared_ptr<Fixture>& fixture, Result row) {
  if (!one.mode.foreign) return std::nullopt;
  row.work = {};  // which makes the sample one of many calls
  return bench.runner.trial_us(row, fixture, {"the foreign kernel", [&flow](int) { flow.run_foreign(); }});
}

void enter_peer(const KernelBench& bench, const RoutedCase& one, const Kernel& kernel, Result row) {
  PeerGemms::List gemms;
  for (const LayerCase::Call& call : one.calls)
    gemms.emplace_back(call.shape, bench.setup_for(kernel_of(one, call, kernel), true));
  if (one.routing) {
    std::ranges::copy(PeerGemms::of_groups(one.routing->gemms(), bench.setup_for(kernel, false)),
                      std::back_inserter(gemms));
  }
  const int layers = layer_count(bench.machine, one, kernel);
  const auto fixture = std::make_shared<PeerGemms>(bench.machine, gemms, layers);
  const auto flow = std::make_shared<LayerFlow>(bench.machine, one, token_format(kernel), layers);
  std::vector<std::vector<Variant>> of_calls;
  for (GemmFixture& gemm : fixture->gemms()) {
    of_calls.push_back(bench.peer->variants(gemm));
    // The experts' many shapes keep the vendor's own order.
    if (of_calls.size() <= one.calls.size()) bench.runner.rank(row, {fixture, &gemm}, of_calls.back());
  }
  // The slower algorithms are there in case a faster one is wrong.
  constexpr size_t kMostVariants = 3;
  std::vector<Variant> variants;
  for (const std::vector<Variant>& chosen : by_rank(of_calls)) {
    if (variants.size() == kMostVariants) break;
    const size_t dense = one.calls.size();
    const auto run = [flow, chosen, dense](int layer) {
      flow->run(
          layer, [&](size_t call) { chosen[call].call(layer); },
          [&] {
            for (size_t call = dense; call < chosen.size(); ++call) chosen[call].call(layer);
          });
    };
    variants.push_back({(one.mode.unfused ? "" : "only the GEMMs: ") +
                            names_of(std::span(chosen).first(dense), &Variant::plan) +
                            (one.routing ? ", a call for each expert's GEMM" : ""),
                        run});
  }
  row.foreign_us = foreign_us(bench, one, *flow, fixture, row);
  bench.runner.enter(row, fixture, std::move(variants));
}

void enter_ours(const KernelBench& bench, const RoutedCase& one, std::span<const Operand> weights,
                const Kernel& kernel, KernelBench::Rows rows) {
  const auto fixture = std::make_shared<LayerFixture>(bench.machine, one, weights, kernel,
                                                      layer_count(bench.machine, one, kernel),
                                                      one.routing ? &*one.routing : nullptr);
  for (Result& row : rows) row.foreign_us = foreign_us(bench, one, fixture->flow(), fixture, row);
  bench.enter_plans(rows, fixture, fixture->calls(0),
                    [layers = fixture.get()](int layer, const LayerPlan& plan) { layers->run(layer, plan); });
}

}  // namespace

void time_layer(const KernelBench& bench, const LayerCase& layer, double memory_gbps) {
  RoutedCase one{layer, std::nullopt};
  if (layer.experts) one.routing.emplace(*layer.experts, bench.machine);
  Result common{.op = Op::layer,
                .shape = one.gemm_shape(),
                .tensor = names_of(one.layer.projections, &Projection::name),
                .label = one.label()};
  std::vector<Operand> weights;
  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : bench.kernels) {
    const Kernel& kernel = selected.kernel;
    common.details = {{"unfused", one.mode.unfused}, {"foreign", one.mode.foreign}};
    if (one.routing) common.details.push_back({"experts_read", std::ssize(one.routing->sizes)});
    if (memory_gbps > 0)
      common.details.push_back({"read_us", weight_bytes(one, kernel) / memory_gbps * 1e-3});
    common.work = work_of(one, kernel, bench.machine.info().peaks);
    const GemmSetup setup = bench.setup_for(kernel, true);
    bench.add_peer(
        selected, setup, common, [&](const Result& row) { enter_peer(bench, one, kernel, row); }, entries);
    KernelBench::add_ours(
        selected, setup, common,
        [&](const KernelBench::Rows& rows) { enter_ours(bench, one, weights, kernel, rows); }, entries);
  }
  bench.runner.run_shape([&] { weights = random_weights(bench.machine, one); }, entries);
}

}  // namespace lowmm::bench
