#include "lowmm/quantize_transposed.hpp"

#include "api/call.hpp"
#include "api/grouped_check.hpp"
#include "api/stream_order.hpp"
#include "cpu/quantize_transposed.hpp"
#include "cuda/quantize/transposed.hpp"

namespace lowmm {
namespace {

using api::Argument;
using api::fail;

api::CheckedOperand check_fp8_output(const MutableOperand& out, std::string_view name) {
  api::CheckedOperand checked = api::check_output_operand(out, name);
  const Format& format = checked.matrix.format;
  if (!core::is_fp8(format.element) || format.scale_type() != DType::f32)
    fail(Error::value, {name, ".format"}, "is {}, but must be FP8 with FP32 scales", format.name());
  return checked;
}

struct Checked {
  Argument source;
  api::CheckedOperand out;
  api::CheckedOperand transposed;
  Argument sizes;

  explicit Checked(const QuantizeTransposed& call)
      : source(api::check_float_matrix(call.source, {"source"})),
        transposed(check_fp8_output(call.transposed, "transposed")) {
    if (api::is_given(call.out.data, {"out"})) {
      out = check_fp8_output(call.out, "out");
      api::require_same_shape(call.out.data, {"out"}, call.source, {"source"});
    }
    View wanted = call.source;
    const size_t last = wanted.shape.size() - 1;
    std::swap(wanted.shape[last - 1], wanted.shape[last]);
    if (api::is_given(call.group_sizes, {"group_sizes"})) {
      check_groups(call);
      wanted.shape[last] = padded_group_rows(source.rows(), sizes.columns());
    }
    api::require_same_shape(call.transposed.data, {"transposed"}, wanted,
                            {sizes.bytes > 0 ? "the padded transpose of source" : "the transpose of source"});
    api::require_one_device({&source, &out, &transposed, &sizes});
  }

  core::TransposedProblem problem() const {
    core::GroupRule groups;
    if (sizes.bytes > 0) {
      groups = {.count = static_cast<int>(sizes.columns()),
                .extent = static_cast<int>(source.rows()),
                .values = {sizes.data, sizes.strides[2], sizes.type == DType::i64}};
    }
    return {.batch = source.batch(),
            .rows = source.rows(),
            .k = source.columns(),
            .source = source.array_along_k(),
            .outputs = {out.mutable_matrix(), transposed.mutable_matrix()},
            .groups = groups,
            .device = source.device};
  }

  size_t workspace_bytes() const {
    const bool needs = source.device.kind == Device::cuda && transposed.elements.bytes > 0;
    return needs ? cuda::quantize_transposed_workspace_bytes(problem()) : 0;
  }

 private:
  void check_groups(const QuantizeTransposed& call) {
    const api::Name name{"group_sizes"};
    api::require_index_type(call.group_sizes, name);
    api::require_rank(call.group_sizes, name, 1, "[G]");
    sizes = api::check_view(call.group_sizes, name);
    api::require_rank(call.source, {"source"}, 2, "[M, K], as it has groups");
    if (sizes.columns() == 0) fail(Error::value, name, "is empty, but there must be a group");
    const Format& format = transposed.matrix.format;
    if (format.block_rows != 1 || format.block_k == 0)
      fail(Error::value, {"transposed", ".format"}, "is {}, but groups need fp8_group", format.name());
    if (out.matrix.format.block_rows > 1)
      fail(Error::value, {"out", ".format"}, "is fp8_block, whose blocks would span groups");
  }
};

}  // namespace

int64_t padded_group_rows(int64_t rows, int64_t groups) {
  if (rows < 0 || rows > core::kMaxGroupedExtent)
    fail(Error::value, {"source"}, "has {} rows, but groups take from 0 to {}", rows,
         core::kMaxGroupedExtent);
  if (groups < 0 || groups > core::kMaxGroups)
    fail(Error::value, {"group_sizes"}, "gives {} groups, but the most is {}", groups, core::kMaxGroups);
  // Hopper's kernels load scales fastest in fours.
  const int64_t blocks = round_up(ceil_div(rows, core::kTransposedTile) + groups, 4);
  return rows == 0 ? 0 : blocks * core::kTransposedTile;
}

size_t quantize_transposed_workspace_bytes(const QuantizeTransposed& problem) {
  const Checked checked(problem);
  api::require_available(checked.source);
  return api::with_alignment_slack(checked.workspace_bytes());
}

void quantize_transposed(const QuantizeTransposed& problem, const Context& context) {
  const Checked checked(problem);
  api::check_memory({&checked.source, &checked.sizes}, {&checked.out, &checked.transposed}, context);
  const planning::DeviceModel device = api::device_model(checked.source, context);
  if (checked.source.bytes == 0) return;

  if (device.kind == Device::cpu) return cpu::quantize_transposed(checked.problem(), device.processors);
  cuda::quantize_transposed(checked.problem(),
                            api::with_aligned_workspace(context, checked.workspace_bytes(),
                                                        "quantize_transposed_workspace_bytes()"));
  api::StreamOrder(checked.source.device, context).record(api::Arguments{&checked.out, &checked.transposed});
}

}  // namespace lowmm
