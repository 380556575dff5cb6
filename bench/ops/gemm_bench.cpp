#include "ops/gemm_bench.hpp"

#include <optional>

#include "core/element.hpp"
#include "errors.hpp"

namespace lowmm::bench {
namespace {

GemmInputs make_inputs(Machine& machine, const Shape& shape, const ModelWeight* weight) {
  Copies a(machine, {DType::bf16}, shape.dims(shape.m, shape.k), 1);
  Copies w(machine, {weight != nullptr ? weight->value_type() : DType::bf16}, shape.dims(shape.n, shape.k),
           1);
  {
    const Arena::Scope trial(machine.arena());  // refuses a case that cannot fit before any set-up
    machine.arena().allocate(dense_bytes(DType::bf16, shape.dims(shape.m, shape.n)));
  }
  a.fill_normal(kActivationSeed);
  if (weight == nullptr) {
    w.fill_normal(kWeightSeed);
  } else {
    const MutableView values = w[0].data;
    const std::vector<std::byte> read = weight->read();
    machine.copy(values.data, read.data(), read.size());
    if (machine.count_non_finite(values.data, values.type, shape.n * shape.k) != 0) {
      throw Unsupported("the weight holds NaN or infinity");
    }
  }
  return {shape, a[0], w[0], GemmCheck(machine, shape, a[0], w[0]), weight != nullptr};
}

void enter_peer(const KernelBench& bench, const Result& row, const std::shared_ptr<GemmFixture>& fixture) {
  std::vector<Variant> variants;
  try {
    variants = bench.peer->variants(*fixture);
  } catch (const Unsupported& error) {
    bench.runner.refuse(row, Status::unsupported, error.what());
    return;
  }
  bench.runner.enter(row, fixture, std::move(variants));
}

void enter_ours(const KernelBench& bench, const Result& row, const std::shared_ptr<GemmFixture>& fixture) {
  bench.enter_plans({row}, fixture, fixture->packed_problem(0),
                    [operands = fixture.get()](int copy, const Plan& plan) {
                      operands->quantize_activations(copy, operands->activations(copy));
                      gemm(operands->packed_problem(copy), operands->context(), &plan);
                    });
}

// The peer and we share their operands, unless the peer's output is of another kind.
std::vector<GemmSetup> setups_for(GemmSetup setup) {
  if (!setup.for_peer || setup.kernel.a.element != DType::i8) return {setup};
  GemmSetup peers = setup;
  peers.for_us = false;
  peers.int32_acc = true;
  setup.for_peer = false;
  return {peers, setup};
}

// The peer's row comes first.
std::vector<Result> rows_for(const SelectedKernel& selected, const GemmSetup& setup, Result row,
                             const DeviceInfo& device) {
  row.kernel = selected.name;
  row.fast_accum = setup.fast_accum;
  row.with_quantize = setup.with_quantize;
  row.work = gemm_work(row.shape, setup, device.peaks);
  std::vector<Result> rows;
  if (setup.for_peer) {
    rows.push_back(row);
    rows.back().provider = vendor_of(device.device.kind);
    rows.back().role = selected.baseline ? Role::baseline : Role::peer;
    rows.back().aliases = selected.aliases_for(rows.back().provider);
  }
  if (!setup.for_us) return rows;
  for (const std::string& provider : selected.our_providers) {
    rows.push_back(row);
    rows.back().provider = provider;
    rows.back().aliases = selected.aliases_for(provider);
  }
  return rows;
}

}  // namespace

void time_gemm(const KernelBench& bench, const Shape& shape, const ModelWeight* weight,
               const std::string& name, bool with_quantize) {
  std::optional<GemmInputs> inputs;
  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : bench.kernels) {
    GemmSetup both = bench.setup_for(selected.kernel, with_quantize);
    both.for_us = !selected.our_providers.empty();
    both.for_peer = bench.has_peer(selected);
    both.lean = bench.runner.options().lean;
    for (const GemmSetup& setup : setups_for(both)) {
      const std::vector<Result> rows =
          rows_for(selected, setup, {.shape = shape, .tensor = name}, bench.machine.info());
      if (rows.empty()) continue;
      entries.push_back(
          {rows, [&bench, &inputs, setup, rows] {
             const auto fixture = std::make_shared<GemmFixture>(bench.machine, inputs.value(), setup);
             for (const Result& row : rows) {
               row.role == Role::ours ? enter_ours(bench, row, fixture) : enter_peer(bench, row, fixture);
             }
           }});
    }
  }
  bench.runner.run_shape([&] { inputs.emplace(make_inputs(bench.machine, shape, weight)); }, entries);
}

}  // namespace lowmm::bench
