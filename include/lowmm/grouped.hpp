// Grouped GEMM, whose group sizes stay on the device. docs/moe.md has an example of each layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "lowmm/context.hpp"
#include "lowmm/gemm.hpp"
#include "lowmm/operand.hpp"
#include "lowmm/plan.hpp"
#include "lowmm/view.hpp"

namespace lowmm {

// How G groups divide a GEMM. The host never reads the values, so bad ones are clamped and not refused: no
// group then reaches outside the operands.
struct Groups {
  enum Kind : uint8_t {
    sizes,   // [G]: the groups lie end to end. A negative size counts as 0, and the last row cuts them
    ends,    // [G]: the same, as prefix sums. An end counts as at least the one before it
    masked,  // [G]: each group has a matrix of its own, of which this many rows count
    ids      // [M]: each row's group, equal ones adjacent. A row whose id is not in [0, G) is skipped
  };
  enum Axis : uint8_t {
    m,  // a [M, K], w [G, N, K], out [M, N]; if masked, a [G, M, K] and out [G, M, N]
    k   // a [M, K], w [N, K], out [G, M, N]; for sizes and ends
  };

  Kind kind = sizes;
  View values{};  // INT32 or INT64
  Axis axis = m;
  // [M], INT32 or INT64: row r of the result is added to row scatter[r] of `out`, which may have any number
  // of rows. An index outside them skips the row.
  View scatter{};
  int64_t expected_size = 0;  // of a group that is not empty, for the planner; 0 assumes an even spread
  bool constant = false;      // as for an Operand
};

// Rows of `out` that belong to no group are not written. An operand without a batch dimension may still have
// scales or a global scale for each group, and the bias is [N] or [G, N].
struct GroupedGemm {
  Operand a{};
  Operand w{};
  MutableView out{};  // FP32, BF16 or FP16
  Groups groups{};
  GemmOptions options{};
};

// The same memory with its last two dimensions swapped, so that backward GEMMs read their operands as stored.
// Throws for a packed operand, and for a format whose blocks would no longer run along the last dimension.
Operand transposed(const Operand& operand);

using GroupedPlan = Plan;  // valid for any group sizes

// As plan(), plans() and workspace_bytes().
GroupedPlan grouped_plan(const GroupedGemm& problem, std::string_view force = {},
                         const Context& context = {});
std::vector<GroupedPlan> grouped_plans(const GroupedGemm& problem, const Context& context = {});
size_t grouped_workspace_bytes(const GroupedGemm& largest);

void grouped_gemm(const GroupedGemm& problem, const Context& context = {}, const GroupedPlan* plan = nullptr);

// A list of separate problems, each with sizes, strides and options of its own. They share a device, a pair
// of formats and `math`. None may write what another reads or writes.
GroupedPlan grouped_plan(std::span<const Gemm> problems, std::string_view force = {},
                         const Context& context = {});
std::vector<GroupedPlan> grouped_plans(std::span<const Gemm> problems, const Context& context = {});
size_t grouped_workspace_bytes(std::span<const Gemm> largest);

void grouped_gemm(std::span<const Gemm> problems, const Context& context = {},
                  const GroupedPlan* plan = nullptr);

}  // namespace lowmm
