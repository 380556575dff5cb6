#include "ops/copies.hpp"

#include <algorithm>
#include <vector>

#include "core/portability.hpp"
#include "lowmm/quantize.hpp"

namespace lowmm::bench {
namespace {

template <class Visit>
void for_each_part(MutableOperand& operand, Visit visit) {
  for (MutableView* part : {&operand.data, &operand.scales, &operand.offsets, &operand.global_scale}) {
    if (part->type != DType::none) visit(*part);
  }
}

size_t aligned_bytes(const MutableView& part) {
  return round_up(dense_bytes(part.type, part.shape), Arena::kAlignment);
}

}  // namespace

MutableOperand dense_operand(const Format& format, const Dims& shape, Device device) {
  MutableOperand operand{{nullptr, format.element, shape, {}, device}};
  if (!format.scaled) return operand;
  operand.format = format;
  operand.scales = {nullptr, format.scale_type(DType::bf16), format.scale_shape(shape), {}, device};
  if (format.offset) operand.offsets = operand.scales;
  if (format.global)
    operand.global_scale = {nullptr, DType::f32, {shape.size() == 3 ? shape[0] : 1}, {}, device};
  return operand;
}

size_t stored_bytes(const Format& format, const Dims& shape) {
  MutableOperand operand = dense_operand(format, shape, {});
  size_t bytes = 0;
  for_each_part(operand, [&](const MutableView& part) { bytes += dense_bytes(part.type, part.shape); });
  return bytes;
}

Copies::Copies(Machine& machine, const Format& format, const Dims& shape, int count)
    : machine_(&machine), first_(dense_operand(format, shape, machine.device())), count_(count) {
  for_each_part(first_, [&](const MutableView& part) { stride_ += aligned_bytes(part); });
  std::byte* next = machine.arena().allocate(stride_ * count).data();
  for_each_part(first_, [&](MutableView& part) {
    part.data = next;
    next += aligned_bytes(part);
  });
}

MutableOperand Copies::operator[](int copy) const {
  MutableOperand operand = first_;
  for_each_part(operand,
                [&](MutableView& part) { part.data = static_cast<std::byte*>(part.data) + stride_ * copy; });
  return operand;
}

void Copies::fill_normal(uint64_t seed, float deviation) {
  const MutableView& values = first_.data;
  machine_->fill_normal(values.data, values.type, static_cast<int64_t>(dense_bytes(DType::i8, values.shape)),
                        seed, deviation);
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

Operand Copies::take(int copy, const Copies& stack, int64_t matrix) {
  MutableOperand to = (*this)[copy];
  MutableOperand from = stack[0];
  std::vector<const std::byte*> sources;
  for_each_part(from,
                [&](const MutableView& part) { sources.push_back(static_cast<std::byte*>(part.data)); });
  for_each_part(to, [&, source = sources.begin()](const MutableView& part) mutable {
    const size_t bytes = dense_bytes(part.type, part.shape);
    machine_->copy(part.data, *source++ + matrix * bytes, bytes);
  });
  return to;
}

void Copies::poison_last() { machine_->poison(last().data.data, stride_); }
void Copies::poison_all() { machine_->poison(first_.data.data, stride_ * count_); }

}  // namespace lowmm::bench
