#include "plan/route_workspace.hpp"

#include <algorithm>

#include "core/group_table.hpp"
#include "plan/backends.hpp"
#include "plan/hopper_support.hpp"
#include "plan/k_parts.hpp"
#include "plan/rewrite_choices.hpp"
#include "plan/rewrite_layout.hpp"
#include "plan/sort_steps.hpp"

namespace lowmm::planning {
namespace {

constexpr int64_t kMostRoom = int64_t{512} << 20;  // larger chunks save no time
constexpr int64_t kLeastSortedRows = 256;

int64_t matrix_bytes(const GemmTraits& traits, const OperandTraits& operand, int64_t rows, int64_t each) {
  return core::capped_product(core::capped_product(operand.shared ? 1 : traits.batch, rows), each * traits.k);
}

}  // namespace

bool may_route(const GemmTraits& traits) {
  return traits.taps == 0 && !(traits.groups && traits.groups->list) && !traits.fusion.has_prologue() &&
         std::min({traits.batch, traits.m, traits.n, traits.k}) > 0;
}

bool has_large_members(const GemmTraits& traits) { return traits.groups && traits.groups->large_members > 0; }

bool may_sort(const GemmTraits& traits) {
  return traits.groups && traits.groups->kind == Groups::ids && !traits.groups->scatter && traits.a.shared &&
         traits.m >= kLeastSortedRows && traits.m <= core::kMaxChoices && traits.batch <= kMaxHopperGroups;
}

// Groups of rows cannot divide their tokens into chunks.
int64_t routed_workspace_limit(const GemmTraits& traits) {
  if (traits.groups) {
    return core::capped_sum(kMostRoom + (may_sort(traits) ? sort_traits_of(traits).bytes : 0),
                            matrix_bytes(traits, traits.a, traits.m, 4));
  }
  if (traits.m <= kSmallM) return kLeastRoom;
  const int64_t both =
      matrix_bytes(traits, traits.a, traits.m, 2) + matrix_bytes(traits, traits.w, traits.n, 2);
  return std::min(kLeastRoom + both, kMostRoom);
}

int64_t member_room(const GemmTraits& list, const DeviceModel& device) {
  GemmTraits largest = list;
  largest.groups.reset();
  largest.batch = 1;
  return std::max(workspace_bound(largest, device), kLeastRoom);
}

int64_t routed_workspace_bound(BackendId backend, const GemmTraits& traits, const DeviceModel& device) {
  if (has_large_members(traits))
    return std::max(member_room(traits, device), portable_workspace_bound(traits));
  if (!may_route(traits) || !device.has(backend)) return 0;
  const int64_t parts = most_parts(traits);
  const auto gemm_bound = [&](const GemmTraits& gemm) {
    return 4 * int64_t{kWorkspaceAlignment} + (may_sort(gemm) ? sort_traits_of(gemm).bytes : 0) +
           (traits.batch + parts + 1) * int64_t{sizeof(core::GroupEntry)} +
           (backend == BackendId::hopper ? conversion_bound(gemm) : portable_workspace_bound(gemm));
  };
  int64_t most = parts > 0 || may_sort(traits) ? gemm_bound(traits) : 0;
  for (const RewriteChoice& choice : rewrite_choices(backend, traits)) {
    const int64_t bytes =
        layout_of({choice.a, choice.w, choice.transposes_out, traits.batch, traits.m, traits.n}, traits)
            .workspace.bytes();
    most = std::max(most, core::capped_sum(bytes, gemm_bound(rewritten(traits, choice))));
  }
  // Each part has padding and row scales of its own.
  if (parts > 0) most += most / 4 + std::min(partial_bytes(traits, parts + 1), kMostPartialBytes);
  return std::min(most, routed_workspace_limit(traits));
}

}  // namespace lowmm::planning
