#include "support/owned_operand.hpp"

#include "lowmm/pack.hpp"
#include "support/random.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

Dims scale_shape(const Format& format, const Dims& shape, bool shared) {
  if (!format.scaled) return {0, 0};
  return format.scale_shape(shared ? Dims{shape[shape.size() - 2], shape[shape.size() - 1]} : shape);
}

}  // namespace

Contents random_contents(const Format& format, uint64_t seed) {
  const float deviation = format.scaled ? 64 : 1;
  return {normal(seed, deviation),
          [random = Random(~seed), deviation](int64_t /*row*/, int64_t /*column*/) mutable {
            return random.between(0.5F, 2.0F) / deviation;
          }};
}

OwnedOperand::OwnedOperand(Device device, const Format& format, const Dims& shape,
                           const OperandLayout& layout)
    : format_(format),
      matrix_rows_(shape[shape.size() - 2]),
      elements_(device, format.element, shape, layout.elements),
      scales_(device, DType::f32, scale_shape(format, shape, layout.shared_scales), layout.scales),
      row_blocks_(scale_shape(format, shape, true)[0]) {}

MutableOperand OwnedOperand::operand() const {
  return {elements_.view(), format_, format_.scaled ? scales_.view() : MutableView{}};
}

void OwnedOperand::fill(const Contents& contents) const {
  elements_.fill(contents.elements);
  if (format_.scaled) scales_.fill(contents.scales);
}

int64_t OwnedOperand::block_of(int64_t row, int64_t column) const {
  const int64_t row_block = format_.block_rows == 0 ? 0 : row % matrix_rows_ / format_.block_rows;
  const int64_t scale_row = (row / matrix_rows_ * row_blocks_ + row_block) % scales_.rows();
  return scale_row * scales_.columns() + (format_.block_k == 0 ? 0 : column / format_.block_k);
}

std::vector<float> OwnedOperand::values() const {
  std::vector<float> result = elements_.values();
  if (!format_.scaled) return result;
  const std::vector<float> scales = scales_.values();
  const int64_t k = elements_.columns();
  const int64_t block_k = format_.block_k == 0 ? k : format_.block_k;
  for (int64_t row = 0; row < elements_.rows(); ++row) {
    for (int64_t first = 0; first < k; first += block_k) {
      const float scale = scales[block_of(row, first)];
      for (int64_t column = first; column < std::min(first + block_k, k); ++column)
        result[row * k + column] *= scale;
    }
  }
  return result;
}

// The offset leaves the least alignment that pack() accepts.
PackedOperand::PackedOperand(const Operand& weights, const Format& activations)
    : memory(raw_memory(weights.data.device, packed_bytes(weights, activations), 16)),
      operand(pack(weights, activations, memory.span(), context_for(weights.data.device))) {}

bool quantize_guarded(const View& source, const MutableOperand& out, const QuantizeOptions& options,
                      int cap) {
  const Tensor workspace = raw_memory(source.device, quantize_workspace_bytes(source, out.format), 1);
  Context context = context_for(source.device, cap);
  context.workspace = workspace.span();
  quantize(source, out, context, options);
  return workspace.guards_intact();
}

}  // namespace lowmm::test
