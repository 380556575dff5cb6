#include "ops/training_bench.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "cases/words.hpp"
#include "lowmm/grouped.hpp"
#include "lowmm/quantize.hpp"
#include "lowmm/quantize_transposed.hpp"
#include "ops/peer_gemms.hpp"

namespace lowmm::bench {
namespace {

constexpr Format kBf16{DType::bf16};
constexpr uint64_t kGradientSeed = 3;

// Of the forward pass, dgrad and wgrad.
std::array<Shape, 3> gemms_of(const Shape& shape) {
  return {shape, Shape{shape.m, shape.k, shape.n}, Shape{shape.n, shape.k, shape.m}};
}

// The input, the weights or the output's gradient, which two GEMMs read in opposite orientations.
class TwoWayMatrix {
 public:
  TwoWayMatrix(Machine& machine, const Format& format, int64_t rows, int64_t columns, uint64_t seed,
               int copies)
      : values_(machine, kBf16, {rows, columns}, copies), transpose_(machine, kBf16, {columns, rows}, 1) {
    values_.fill_normal(seed);
    values_.replicate();
    dequantize(transposed(values_[0]), transpose_[0].data, machine.context());
    if (!format.scaled) return;
    quantized_.emplace(std::array{Copies(machine, format, {rows, columns}, copies),
                                  Copies(machine, format, {columns, rows}, copies)});
  }

  std::optional<QuantizeTransposed> quantization(int copy) const {
    if (!quantized_) return std::nullopt;
    return QuantizeTransposed{values_[copy].data, (*quantized_)[0][copy], (*quantized_)[1][copy]};
  }

  Operand operand(int copy, bool turned) const {
    if (quantized_) return (*quantized_)[turned ? 1 : 0][copy];
    return turned ? transposed(values_[copy]) : Operand(values_[copy]);
  }

  // The check reads dense matrices.
  Operand unquantized(bool turned) const { return turned ? transpose_[0] : values_[0]; }
  Operand last(bool turned) const {
    return quantized_ ? Operand((*quantized_)[turned ? 1 : 0].last()) : unquantized(turned);
  }

  void poison() {
    if (!quantized_) return;
    for (Copies& each : *quantized_) each.poison_last();
  }

 private:
  Copies values_;
  Copies transpose_;
  std::optional<std::array<Copies, 2>> quantized_;
};

// One scale for a whole gradient needs E5M2's range.
Format gradient_format(const Kernel& kernel) {
  return kernel.a == Format::parse("fp8_tensor") ? Format::parse("e5m2_tensor") : kernel.a;
}

class TrainingStep final : public Fixture {
 public:
  TrainingStep(Machine& machine, const Shape& shape, const Kernel& kernel, int copies)
      : Fixture(copies),
        machine_(machine),
        shapes_(gemms_of(shape)),
        context_(machine.context()),
        matrices_{TwoWayMatrix(machine, kernel.a, shape.m, shape.k, kActivationSeed, copies),
                  TwoWayMatrix(machine, kernel.w, shape.n, shape.k, kWeightSeed, copies),
                  TwoWayMatrix(machine, gradient_format(kernel), shape.m, shape.n, kGradientSeed, copies)} {
    size_t bytes = 0;
    for (size_t pass = 0; pass < shapes_.size(); ++pass) {
      outputs_.emplace_back(machine, kBf16, Dims{shapes_[pass].m, shapes_[pass].n}, copies).poison_all();
      bytes = std::max(bytes, workspace_bytes(gemm_of(pass, 0)));
    }
    for (const TwoWayMatrix& matrix : matrices_) {
      if (const auto problem = matrix.quantization(0))
        bytes = std::max(bytes, quantize_transposed_workspace_bytes(*problem));
    }
    if (bytes > context_.workspace.size()) context_.workspace = machine.arena().allocate(bytes);
  }

  void run(int copy) const {
    const auto quantize_both_ways = [&](Role role) {
      if (const auto problem = matrices_[role].quantization(copy)) quantize_transposed(*problem, context_);
    };
    quantize_both_ways(input);
    quantize_both_ways(weights);
    gemm(gemm_of(0, copy), context_);
    quantize_both_ways(gradient);
    gemm(gemm_of(1, copy), context_);
    gemm(gemm_of(2, copy), context_);
  }

  void poison() override {
    for (TwoWayMatrix& matrix : matrices_) matrix.poison();
    for (Copies& output : outputs_) output.poison_last();
  }

  // The first fault, or else the accuracy of the forward pass.
  Verdict check() override {
    Verdict forward;
    for (size_t pass = 0; pass < shapes_.size(); ++pass) {
      const auto [a, a_turned, w, w_turned] = kPasses.at(pass);
      const GemmCheck check(machine_, shapes_[pass], matrices_[a].unquantized(a_turned),
                            matrices_[w].unquantized(w_turned));
      Verdict verdict =
          check.judge(outputs_[pass].last().data,
                      check.multiply(matrices_[a].last(a_turned), matrices_[w].last(w_turned)), {});
      if (!verdict.fault.empty()) return verdict;
      if (pass == 0) forward = verdict;
    }
    return forward;
  }

 private:
  enum Role : uint8_t { input, weights, gradient };
  struct Pass {
    Role a;
    bool a_turned;
    Role w;
    bool w_turned;
  };
  static constexpr std::array kPasses{Pass{input, false, weights, false},
                                      Pass{gradient, false, weights, true},
                                      Pass{gradient, true, input, true}};

  Gemm gemm_of(size_t pass, int copy) const {
    const auto [a, a_turned, w, w_turned] = kPasses.at(pass);
    return {matrices_[a].operand(copy, a_turned), matrices_[w].operand(copy, w_turned),
            outputs_[pass][copy].data};
  }

  Machine& machine_;
  std::array<Shape, 3> shapes_;
  Context context_;
  std::array<TwoWayMatrix, 3> matrices_;
  std::vector<Copies> outputs_;
};

int copies_for(Machine& machine, const Result& row) {
  return cold_cache_copies(row.work.bytes, machine.info(), /*room=*/0);
}

void enter_peer(const KernelBench& bench, const Shape& shape, const GemmSetup& setup, const Result& row) {
  PeerGemms::List gemms;
  for (const Shape& each : gemms_of(shape)) gemms.emplace_back(each, setup);
  const auto fixture = std::make_shared<PeerGemms>(bench.machine, gemms, copies_for(bench.machine, row));
  std::vector<std::vector<Variant>> of_passes;
  for (GemmFixture& gemm : fixture->gemms()) {
    of_passes.push_back(bench.peer->variants(gemm));
    bench.runner.rank(row, {fixture, &gemm}, of_passes.back());
  }
  std::vector<Variant> variants;
  for (const std::vector<Variant>& chosen : by_rank(of_passes)) {
    variants.push_back({names_of(chosen, &Variant::plan), [chosen](int copy) {
                          for (const Variant& pass : chosen) pass.call(copy);
                        }});
  }
  bench.runner.enter(row, fixture, std::move(variants));
}

}  // namespace

void time_training(const KernelBench& bench, const Shape& shape) {
  // The equivalent GEMM has the FLOPs of all three.
  Result common{.op = Op::layer, .shape = {shape.m, 3 * shape.n, shape.k}, .label = training_label(shape)};
  const auto elements = static_cast<double>(shape.m * shape.k + shape.n * shape.k + shape.m * shape.n);
  std::vector<Runner::Entry> entries;
  for (const SelectedKernel& selected : bench.kernels) {
    const Kernel& kernel = selected.kernel;
    const GemmSetup setup = bench.setup_for(kernel, true);
    // In BF16, each matrix is read and its counterpart written.
    common.work = {common.shape.flops(), 4 * elements, peak_for(kernel, bench.machine.info().peaks)};
    if (!kernel.a.scaled)
      bench.add_peer(
          selected, setup, common, [&, setup](const Result& row) { enter_peer(bench, shape, setup, row); },
          entries);
    const auto enter_ours = [&](const KernelBench::Rows& rows) {
      const auto step = std::make_shared<TrainingStep>(bench.machine, shape, kernel,
                                                       copies_for(bench.machine, rows.front()));
      bench.runner.enter(rows.front(), step, {{"", [own = step.get()](int copy) { own->run(copy); }}});
    };
    KernelBench::add_ours(selected, setup, common, enter_ours, entries);
  }
  bench.runner.run_shape([] {}, entries);
}

}  // namespace lowmm::bench
