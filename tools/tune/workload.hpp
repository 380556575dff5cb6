// The calls of a case, in a model's order, of which one is timed.
#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "device/machine.hpp"
#include "lowmm/grouped.hpp"
#include "lowmm/linear.hpp"
#include "lowmm/moe.hpp"
#include "plan/planner.hpp"
#include "tune/cases.hpp"

namespace lowmm::tune {

// The calls beside the timed one have a shortened K, and with many tokens they are left out. Otherwise their
// noise would drown it. In a layer they keep the kernels of their whole K, and beside a GEMM they have other
// formats.
class Workload {
 public:
  // With no machine the calls are a GPU's and have no data, which is enough to plan them.
  Workload(const Case& one, int part, const planning::DeviceModel& device, bench::Machine* machine = nullptr);

  int copies() const { return copies_; }  // enough to keep the weights out of L2
  int repeats() const;                    // of the timed call in one run()

  planning::Request request() const;  // of the timed call
  bool has_neighbours() const { return steps_.size() > 1; }
  bool shares(const planning::Schedule& schedule) const;  // whether a neighbour runs its Hopper kernel

  // Queues a foreign kernel and then the calls, without the timed one if it has no plan.
  void run(int copy, const std::optional<Plan>& plan) const;

 private:
  using Call = std::variant<Linear, Gemm, Moe, GroupedGemm>;

  struct Step {
    bool timed = false;
    std::vector<Call> calls;     // for each copy and repeat, with weights of its own
    std::optional<Plan> plan{};  // of a neighbour
  };

  planning::Request request_for(const Step& step) const;
  Device device() const;
  MutableOperand values(const Format& format, const Dims& shape, float deviation = 1) const;
  std::vector<Operand> weights(const Kernel& kernel, const Dims& shape, int count) const;
  View indices(std::span<const int32_t> values, const Dims& shape) const;
  template <class Kind>
  void add_step(Kind call, const Kernel& kernel, const Dims& shape, bool timed);
  void add_dense();
  void plan_neighbours();
  void add_moe();
  void add_grouped();

  Case case_;
  int part_;
  planning::DeviceModel model_;
  bench::Machine* machine_;
  Format token_format_;
  int copies_;
  Context context_;
  bench::Elementwise foreign_{};
  std::vector<Step> steps_;
};

Plan plan_of(const planning::Request& request, const planning::Schedule& schedule);

}  // namespace lowmm::tune
