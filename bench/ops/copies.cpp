#include "ops/copies.hpp"

#include <algorithm>

#include "core/portability.hpp"
#include "lowmm/quantize.hpp"

namespace lowmm::bench {
namespace {

size_t scale_bytes(const Format& format, const Dims& shape) {
  return format.scaled ? dense_bytes(DType::f32, format.scale_shape(shape)) : 0;
}

void* advanced(void* data, size_t bytes) { return static_cast<std::byte*>(data) + bytes; }

}  // namespace

size_t stored_bytes(const Format& format, const Dims& shape) {
  return dense_bytes(format.element, shape) + scale_bytes(format, shape);
}

Copies::Copies(Machine& machine, const Format& format, const Dims& shape, int count)
    : machine_(&machine), count_(count) {
  const size_t element_bytes = round_up(dense_bytes(format.element, shape), Arena::kAlignment);
  stride_ = element_bytes + round_up(scale_bytes(format, shape), Arena::kAlignment);
  std::byte* memory = machine.arena().allocate(stride_ * count).data();
  first_.data = {memory, format.element, shape, {}, machine.device()};
  if (format.scaled) {
    first_.format = format;
    first_.scales = {memory + element_bytes, DType::f32, format.scale_shape(shape), {}, machine.device()};
  }
}

MutableOperand Copies::operator[](int copy) const {
  MutableOperand operand = first_;
  operand.data.data = advanced(first_.data.data, stride_ * copy);
  if (operand.format.scaled) operand.scales.data = advanced(first_.scales.data, stride_ * copy);
  return operand;
}

void Copies::fill_normal(uint64_t seed) {
  const size_t count = dense_bytes(DType::bf16, first_.data.shape) / sizeof(uint16_t);
  machine_->fill_normal(first_.data.data, static_cast<int64_t>(count), seed);
}

void Copies::convert(const Operand& source) {
  const View& values = source.data;
  if (values.type == first_.data.type) {
    machine_->parallel_copy(first_.data.data, values.data, dense_bytes(values.type, values.shape));
  } else if (first_.data.type == DType::f32) {
    dequantize(source, first_.data, machine_->context());
  } else {
    quantize(values, first_, machine_->context());
  }
}

void Copies::replicate() {
  for (int done = 1; done < count_; done *= 2) {
    machine_->parallel_copy((*this)[done].data.data, first_.data.data,
                            stride_ * std::min(done, count_ - done));
  }
}

void Copies::poison_last() { machine_->poison(last().data.data, stride_); }
void Copies::poison_all() { machine_->poison(first_.data.data, stride_ * count_); }

}  // namespace lowmm::bench
