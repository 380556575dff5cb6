#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "cli/sweep.hpp"
#include "cli/vendor.hpp"
#include "ops/kernel_bench.hpp"

namespace lowmm::bench {

// What the sweeps of groups and of layers share: the kernels, the plans and the peer.
class KernelSweep : public Sweep {
 public:
  void open(Machine& machine, Environment& environment) override {
    peer_ = open_vendor(machine, selection_, environment);
  }
  void require_sensible() const override { plans_.require_each_legal_somewhere(); }

 protected:
  KernelSweep(const BenchOptions& options, Device::Kind device, size_t shapes,
              KernelNames names = KernelNames::of_gemms)
      : selection_(select_kernels(options.kernels, device, names)),
        plans_(options.plans),
        fast_accum_(!options.disable_fast_accum) {
    require_runnable(selection_, plans_, shapes);
  }

  SweepSpec spec_for(Op op, std::vector<DetailColumn> columns) const {
    SweepSpec spec{.op = op, .columns = std::move(columns), .brief = plans_.is_sweep(), .lean = true};
    for (const SelectedKernel& kernel : selection_.kernels) spec.kernels.push_back(kernel.name);
    return spec;
  }

  KernelBench bench(Machine& machine, Runner& runner) {
    return {machine, runner, peer_.get(), selection_.kernels, plans_, fast_accum_};
  }

  const Selection& selection() const { return selection_; }

 private:
  Selection selection_;
  PlanRequests plans_;
  bool fast_accum_;
  std::unique_ptr<Peer> peer_;
};

}  // namespace lowmm::bench
