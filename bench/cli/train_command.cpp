// `lowmm bench train`.
#include <fmt/core.h>

#include <algorithm>

#include "cases/words.hpp"
#include "cli/kernel_sweep.hpp"
#include "ops/training_bench.hpp"

namespace lowmm::bench {
namespace {

void require_recipes(const Selection& selection) {
  const std::vector<std::string> known = split(std::string(kTrainingKernels), ',');
  for (const SelectedKernel& selected : selection.kernels) {
    if (selected.baseline && selected.our_providers.empty()) continue;
    const bool usual = std::ranges::all_of(
        selected.our_providers, [](const std::string& provider) { return provider == kOurProvider; });
    if (std::ranges::count(known, selected.name) == 0 || !usual ||
        (selected.our_providers.empty() && selected.kernel.a.scaled))
      throw BadInput(fmt::format("--kernels: cannot train with {} like that; it takes lowmm's {}",
                                 selected.name, kTrainingKernels));
  }
}

class TrainSweep final : public KernelSweep {
 public:
  TrainSweep(std::vector<NamedShape> shapes, const BenchOptions& options, Device::Kind device)
      : KernelSweep(options, device, shapes.size()), shapes_(std::move(shapes)) {
    require_ungrouped(selection());
    require_recipes(selection());
    for (const Shape& shape : shapes_) {
      if (shape.batch != 1)
        throw BadInput(fmt::format("--shapes: {} has a batch, which a layer does not", shape.label()));
    }
  }

  SweepSpec spec() const override {
    SweepSpec spec = spec_for(Op::layer, {});
    for (const Shape& shape : shapes_) spec.cases.push_back({training_label(shape), 3 * shape.flops()});
    return spec;
  }

  void measure(size_t index, Machine& machine, Runner& runner) override {
    time_training(bench(machine, runner), shapes_[index]);
  }

  Ending conclude(std::span<const Result> /*results*/) override {
    return {.outcome = Ending::complete,
            .conclusion = "\nA time is that of the forward pass, dgrad and wgrad, with all quantization.\n"};
  }

 private:
  std::vector<NamedShape> shapes_;
};

}  // namespace

Command train_command() {
  const auto own = std::make_shared<ShapeFlags>();
  Flags flags;
  flags.group("The forward pass's shapes");
  flags.list("--shapes", own->sets, "SET,...", "Sets from `lowmm list`, labels as MxNxK, or CSV files");
  const auto make = [own](BenchOptions options, Device::Kind device) {
    if (options.kernels.empty()) options.kernels.emplace_back(kTrainingKernels);
    if (own->sets.empty()) own->sets.emplace_back(device == Device::cpu ? "256x512x512" : "8192x14336x4096");
    options.disable_fast_accum = true;
    return std::make_unique<TrainSweep>(gemm_shapes(*own, device), options, device);
  };
  return bench_command("train", "Time a linear layer's training step, in BF16 and in each FP8 recipe",
                       {"bench train --shapes 8192x6144x4096,8192x4096x14336 --kernels bf16,fp8_row"}, flags,
                       make,
                       /*gemm_flags=*/false);
}

}  // namespace lowmm::bench
