// The context of an operator's call of the library: torch's stream and thread count, and a workspace.
#pragma once

#include <algorithm>
#include <lowmm/lowmm.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "memory.hpp"

namespace lowmm::bindings {

// Why lowmm cannot run on the device, or "". A CPU-only build adds how to get a CUDA build.
std::string unavailable(Device device);

// Clamps to int, so that the library's range checks still refuse a value that is too large.
int saturated(int64_t value);

// Whether a problem writes nothing. The library then checks its arguments, but has no plan for it.
template <class Problem>
bool is_empty(const Problem& problem) {
  return std::ranges::count(problem.out.shape, 0) > 0;
}

inline bool is_empty(const GroupedGemm& problem) {
  return is_empty<GroupedGemm>(problem) || problem.a.data.shape[0] == 0 || problem.w.data.shape[0] == 0;
}

inline bool is_empty(std::span<const Gemm> problems) { return std::ranges::all_of(problems, is_empty<Gemm>); }

// The text of this thread's latest plan, which calls keep only while there is a value.
std::optional<std::string>& recorded_plan();

class Call {
 public:
  Call(Device device, std::string_view name, int64_t max_sms = 0);

  // The context, with a new workspace of that size.
  const Context& context(size_t workspace_bytes = 0);

  // Launches the fastest plan whose workspace can be allocated, and returns the workspace size of the fastest
  // of all. `Problem` is the functions' parameter type.
  template <class Problem>
  size_t run(Problem problem, Plan (*best_plan)(Problem, std::string_view, const Context&),
             std::vector<Plan> (*all_plans)(Problem, const Context&),
             void (*launch)(Problem, const Context&, const Plan*)) {
    if (is_empty(problem)) {
      launch(problem, context_, nullptr);
      return 0;
    }
    Plan chosen = best_plan(problem, {}, context_);
    const size_t wanted = chosen.workspace_bytes();
    if (!try_workspace(wanted)) {
      std::vector<Plan> others = all_plans(problem, context_);
      std::erase_if(others, [](const Plan& other) { return is_baseline(other.describe()); });
      std::vector<size_t> sizes;
      sizes.reserve(others.size());
      for (const Plan& other : others) sizes.push_back(other.workspace_bytes());
      chosen = others[smaller_workspace(sizes, wanted)];
    }
    if (std::optional<std::string>& record = recorded_plan()) record = chosen.describe();
    launch(problem, context_, &chosen);
    return wanted;
  }

  // As run(). A problem that comes again gets the workspace that it needed before, so that the library checks
  // and plans it once a call, not twice.
  void run_linear(const Linear& problem);

 private:
  // Whether a plan uses a back end that exists only for comparison, and is too slow to fall back on.
  static bool is_baseline(std::string_view plan);

  bool try_workspace(size_t bytes);

  // Allocates one of `sizes` below `failed`, the earlier the better, and returns its index. Throws if none
  // fits.
  size_t smaller_workspace(std::span<const size_t> sizes, size_t failed);

  Device device_;
  Context context_;
  OptionalTensor workspace_;
};

}  // namespace lowmm::bindings
