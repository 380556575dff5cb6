#include "support/owned_operand.hpp"

#include "core/element.hpp"
#include "lowmm/pack.hpp"
#include "support/random.hpp"
#include "support/suite.hpp"

namespace lowmm::test {
namespace {

Dims scale_shape(const Format& format, const Dims& shape, bool shared) {
  if (!format.scaled) return {0, 0};
  return format.scale_shape(shared ? Dims{shape[shape.size() - 2], shape[shape.size() - 1]} : shape);
}

Pattern uniform(uint64_t seed, float low, float high) {
  return [=, random = Random(seed)](int64_t /*row*/, int64_t /*column*/) mutable {
    return random.between(low, high);
  };
}

std::vector<float> values_or_none(const std::optional<Tensor>& part) {
  return part ? part->values() : std::vector<float>();
}

}  // namespace

Contents random_contents(const Format& format, uint64_t seed) {
  if (!format.scaled) return {normal(seed)};
  const float deviation = core::is_4bit(format.element) ? 3 : 64;
  const float scale = (format.global ? 32 : 1) / deviation;
  // E8M0 keeps only the exponent, so its scales need a wider range to differ.
  const float spread = format.narrow_scale == DType::e8m0 ? 6 : 2;
  return {normal(seed, deviation), uniform(~seed, scale / spread, scale * spread), uniform(~seed - 1, -1, 1),
          uniform(~seed - 2, 0.5F / 32, 2.0F / 32)};
}

std::string text(const Format& format, const ScaleTypes& types) {
  if (format.element != DType::i4) return {};
  return " " + std::string(name(types.scales)) + (format.offset && types.fp32_offsets ? "+fp32" : "");
}

OwnedOperand::OwnedOperand(Device device, const Format& format, const Dims& shape,
                           const OperandLayout& layout)
    : format_(format),
      matrix_rows_(shape[shape.size() - 2]),
      elements_(device, format.element, shape, layout.elements),
      scales_(device, format.scale_type(layout.types.scales),
              scale_shape(format, shape, layout.shared_scales), layout.scales),
      row_blocks_(scale_shape(format, shape, true)[0]) {
  if (format.offset) {
    // The offsets get strides of their own, so that using the scales' strides shows.
    Layout own = layout.scales;
    own.pad *= 2;
    offsets_.emplace(device, layout.types.fp32_offsets ? DType::f32 : layout.types.scales,
                     scales_.view().shape, own);
  }
  if (format.global) {
    global_scale_.emplace(device, DType::f32,
                          shape.size() == 3 && !layout.shared_scales ? Dims{shape[0]} : Dims{},
                          layout.scales);
  }
}

std::vector<const Tensor*> OwnedOperand::parts() const {
  std::vector<const Tensor*> result{&elements_};
  if (format_.scaled) result.push_back(&scales_);
  if (offsets_) result.push_back(&*offsets_);
  if (global_scale_) result.push_back(&*global_scale_);
  return result;
}

MutableOperand OwnedOperand::operand() const {
  return {.data = elements_.view(),
          .format = format_,
          .scales = format_.scaled ? scales_.view() : MutableView{},
          .offsets = offsets_ ? offsets_->view() : MutableView{},
          .global_scale = global_scale_ ? global_scale_->view() : MutableView{}};
}

void OwnedOperand::fill(const Contents& contents) const {
  elements_.fill(contents.elements);
  if (format_.scaled) scales_.fill(contents.scales);
  if (offsets_) offsets_->fill(contents.offsets);
  if (global_scale_) global_scale_->fill(contents.global_scale);
}

int64_t OwnedOperand::block_of(int64_t row, int64_t column) const {
  const int64_t row_block = format_.block_rows == 0 ? 0 : row % matrix_rows_ / format_.block_rows;
  const int64_t scale_row = (row / matrix_rows_ * row_blocks_ + row_block) % scales_.rows();
  return scale_row * scales_.columns() + (format_.block_k == 0 ? 0 : column / format_.block_k);
}

std::vector<float> OwnedOperand::offsets() const { return values_or_none(offsets_); }

std::vector<double> OwnedOperand::whole_scales() const {
  const std::vector<float> scales = scales_.values();
  const std::vector<float> globals = values_or_none(global_scale_);
  std::vector<double> result(scales.begin(), scales.end());
  if (globals.empty()) return result;
  for (size_t i = 0; i < result.size(); ++i) result[i] *= globals[i * globals.size() / result.size()];
  return result;
}

std::vector<float> OwnedOperand::values() const {
  std::vector<float> result = elements_.values();
  if (!format_.scaled) return result;
  const std::vector<double> scales = whole_scales();
  const std::vector<float> shifts = offsets();
  const int64_t k = elements_.columns();
  const int64_t block_k = format_.block_k == 0 ? k : format_.block_k;
  for (int64_t row = 0; row < elements_.rows(); ++row) {
    for (int64_t first = 0; first < k; first += block_k) {
      const int64_t block = block_of(row, first);
      const double offset = shifts.empty() ? -0.0 : shifts[block];
      for (int64_t i = row * k + first; i < row * k + std::min(first + block_k, k); ++i)
        result[i] = static_cast<float>(result[i] * scales[block] + offset);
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
