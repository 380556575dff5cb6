#include "lowmm/lookup.hpp"

#include "api/grouped_check.hpp"
#include "api/stream_order.hpp"
#include "core/sizes.hpp"
#include "cpu/lookup.hpp"
#include "cuda/quantize/lookup.hpp"

namespace lowmm {

void dequantize_rows(const Operand& source, const View& rows, const MutableView& out,
                     const Context& context) {
  const api::CheckedOperand from = api::check_operand(source, "source");
  if (source.data.shape.size() != 2)
    api::fail(Error::value, {"source"}, "has the shape {}, but must be [N, K]",
              core::text(source.data.shape));
  api::require_index_type(rows, {"rows"});
  if (rows.shape.size() != 1)
    api::fail(Error::value, {"rows"}, "has the shape {}, but must have 1 dimension", core::text(rows.shape));
  const api::Argument ids = api::check_view(rows, {"rows"});
  const api::Argument to = api::check_float_matrix(out, {"out"});
  if (const Dims expected{ids.columns(), from.matrix.k}; out.shape != expected) {
    api::fail(Error::value, {"out"}, "has the shape {}, but must be [T, K], which is {}",
              core::text(out.shape), core::text(expected));
  }
  api::require_one_device({&from, &ids, &to});
  api::check_memory({&from, &ids}, {&to}, context);
  const planning::DeviceModel device = api::device_model(from.elements, context);
  if (to.bytes == 0) return;

  const core::LookupProblem problem{{1, from.matrix, to.array_along_k<void>(), to.device},
                                    {ids.data, ids.strides[2], ids.type == DType::i64},
                                    ids.columns()};
  if (device.kind != Device::cpu) {
    cuda::dequantize_rows(problem, context);
    return api::StreamOrder(to.device, context).record(api::Arguments{&to});
  }
  for (int64_t t = 0; t < problem.count; ++t) {
    if (const int64_t row = problem.rows[t]; row < 0 || row >= from.matrix.rows)
      api::fail(Error::value, {"rows"}, "holds {}, but the source has {} rows", row, from.matrix.rows);
  }
  cpu::dequantize_rows(problem, device.processors);
}

}  // namespace lowmm
