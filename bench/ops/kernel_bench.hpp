// What the benchmarks of GEMMs, groups and layers share: the rows of each selected kernel.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cases/plans.hpp"
#include "cases/selection.hpp"
#include "peers/peer.hpp"
#include "timing/runner.hpp"

namespace lowmm::bench {

struct KernelBench {
  using Rows = std::vector<Result>;

  Machine& machine;
  Runner& runner;
  Peer* peer;  // null if there is none
  const std::vector<SelectedKernel>& kernels;
  PlanRequests& plans;
  bool fast_accum;

  GemmSetup setup_for(const Kernel& kernel, bool with_quantize) const;
  bool has_peer(const SelectedKernel& selected) const;

  // Each adds an entry for the rows, if the selection asks for any. The peer's `enter` may throw Unsupported.
  void add_peer(const SelectedKernel& selected, const GemmSetup& setup, const Result& common,
                const std::function<void(const Result&)>& enter, std::vector<Runner::Entry>& entries) const;
  static void add_ours(const SelectedKernel& selected, const GemmSetup& setup, const Result& common,
                       const std::function<void(const Rows&)>& enter, std::vector<Runner::Entry>& entries);

  // call(copy, plan) runs a problem like `first`.
  template <class Problem, class CallWith>
  void enter_plans(const Rows& rows, const std::shared_ptr<Fixture>& fixture, const Problem& first,
                   const CallWith& call) const {
    for (Result row : rows) {
      for (const auto& chosen : plans.resolve(first, row.provider, machine.context())) {
        row.plan = chosen.text;
        row.forced_plan = chosen.forced;
        if (chosen.plan) {
          runner.enter(row, fixture,
                       {{chosen.text, [call, plan = *chosen.plan](int copy) { call(copy, plan); }}});
        } else {
          runner.refuse(row, Status::unsupported, chosen.why_illegal);
        }
      }
    }
  }
};

}  // namespace lowmm::bench
